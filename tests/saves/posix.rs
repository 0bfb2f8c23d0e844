//! What programs expect of any filesystem, in a governed and in a free zone.

use crate::support::Project;

const PRELUDE: &str = "import ctypes, errno, mmap, os, threading
def read(path):
    with open(path, 'rb') as file: return file.read()
def write(path, data):
    with open(path, 'wb') as file: file.write(data)
def rename(old, new, flags):
    if ctypes.CDLL(None, use_errno=True).renameat2(-100, old, -100, new, flags): return ctypes.get_errno()
";

/// Runs Python in an empty directory of each zone, and of the disk below. Afterwards all three
/// must hold the same, on the disk and through the mount.
fn as_on_disk(script: &str) {
    let (project, _) = Project::mounted("src/");
    std::fs::write(project.dir.join("script.py"), format!("{PRELUDE}{script}")).unwrap();
    let listing = "find . -mindepth 1 -printf '%p %M %l\\n' | sort; find . -type f -print0 | sort -z | xargs -0r sha256sum";
    let run = |dir: &str| {
        project
            .sh(&format!(
                "mkdir -p {dir} && cd {dir} && python3 $DIR/script.py && {{ {listing}; }}"
            ))
            .ok()
    };
    let expected = run("$DIR/disk");
    for zone in ["src", "target"] {
        assert_eq!(run(&format!("$M/{zone}/d")), expected, "{zone}");
        project.settle();
        assert_eq!(
            project.sh(&format!("cd {zone}/d && {{ {listing}; }}")).ok(),
            expected,
            "real {zone}"
        );
    }
    assert_eq!(project.refusals(), [""; 0]);
    project.unmount();
}

#[test]
fn appends_from_several_writers_all_arrive() {
    as_on_disk(
        "
def append(n):
    for i in range(50):
        with open('log', 'a') as file: file.write(f'{n} {i}\\n')
threads = [threading.Thread(target=append, args=(n,)) for n in range(8)]
[thread.start() for thread in threads]; [thread.join() for thread in threads]
lines = sorted(read('log').splitlines()); assert len(set(lines)) == 400, len(lines)
write('log', b'\\n'.join(lines))",
    );
}

#[test]
fn writers_share_one_file() {
    as_on_disk(
        "
write('f', b'........')
a, b, reader = os.open('f', os.O_RDWR), os.open('f', os.O_WRONLY), os.open('f', os.O_RDONLY)
os.pwrite(a, b'aa', 0); os.pwrite(b, b'bb', 4); assert os.pread(reader, 9, 0) == b'aa..bb..'
os.close(b); os.pwrite(a, b'c', 8); os.fsync(a); os.pwrite(a, b'd', 9); os.close(a)
assert os.pread(reader, 99, 0) == b'aa..bb..cd'",
    );
}

#[test]
fn sparse_files_stay_sparse() {
    as_on_disk("
fd = os.open('f', os.O_RDWR | os.O_CREAT); os.pwrite(fd, b'end', 24 << 20); os.pwrite(fd, b'x' * 9000, 0)
assert ctypes.CDLL(None).fallocate(fd, 3, ctypes.c_long(100), ctypes.c_long(5000)) == 0
os.fsync(fd); assert os.lseek(fd, 1 << 20, os.SEEK_DATA) == 24 << 20; os.close(fd)
assert os.stat('f').st_blocks < 1000");
}

#[test]
fn a_shared_mapping_is_written_after_close() {
    as_on_disk(
        "
write('f', b'.' * 9000)
libc = ctypes.CDLL(None); libc.mmap.restype = ctypes.c_void_p
fd = os.open('f', os.O_RDWR); address = libc.mmap(None, 9000, 3, 1, fd, 0); os.close(fd)
ctypes.memmove(address + 5000, b'mapped', 6); assert read('f')[5000:5006] == b'mapped'
libc.munmap(ctypes.c_void_p(address), 9000)",
    );
}

#[test]
fn an_open_file_outlives_its_name() {
    as_on_disk("
write('gone', b'old'); write('replaced', b'old'); write('moved', b'old')
gone, replaced, moved = (os.open(name, os.O_RDWR) for name in ('gone', 'replaced', 'moved'))
os.remove('gone'); os.write(gone, b'new'); os.fchmod(gone, 0o600)
assert (os.pread(gone, 9, 0), os.fstat(gone).st_nlink, os.fstat(gone).st_mode) == (b'new', 0, 0o100600)
assert read(f'/proc/self/fd/{gone}') == b'new'
write('gone', b'again'); os.close(gone)
os.write(moved, b'O'); os.rename('moved', 'replaced'); os.write(moved, b'L'); os.write(replaced, b'lost')
assert os.pread(replaced, 9, 0) == b'lost'; os.close(moved); os.close(replaced)
os.mkdir('dir'); dir = os.open('dir', os.O_RDONLY); os.rmdir('dir'); assert os.fstat(dir).st_nlink == 0");
}

#[test]
fn renames_take_their_flags() {
    as_on_disk("
write('a', b'a'); write('b', b'b'); os.makedirs('d/e'); write('d/e/f', b'f'); os.makedirs('k/e'); write('k/e/f', b'k')
assert rename(b'a', b'b', 1) == errno.EEXIST and rename(b'a', b'none', 2) == errno.ENOENT
assert rename(b'a', b'b', 2) is None and read('a') == b'b'
assert rename(b'a', b'c', 1) is None
held = os.open('d/e/f', os.O_WRONLY)
assert rename(b'd', b'k', 2) is None and read('d/e/f') == b'k'; os.write(held, b'F'); os.close(held)
assert rename(b'c', b'd', 2) is None and read('c/e/f') == b'k'
write('b.tmp.1.0123456789ab', b'new'); assert rename(b'b.tmp.1.0123456789ab', b'b', 2) is None
assert read('b.tmp.1.0123456789ab') == b'a'; os.remove('b.tmp.1.0123456789ab')");
}

#[test]
fn a_directory_moves_with_what_is_open_in_it() {
    as_on_disk("
os.makedirs('a/b'); write('a/b/old', b'old'); os.symlink('old', 'a/b/link'); os.mkdir('empty'); os.mkdir('full'); write('full/x', b'')
new = open('a/b/new', 'w'); new.write('first'); new.flush(); inside = os.open('a/b', os.O_RDONLY)
assert rename(b'a', b'full', 0) == errno.ENOTEMPTY
os.rename('a', 'empty'); new.write(' second'); new.close()
os.close(os.open('made', os.O_CREAT | os.O_WRONLY, dir_fd=inside))");
}

#[test]
fn an_unnamed_file_can_be_given_a_name() {
    as_on_disk("
kept, dropped = (os.open('.', os.O_TMPFILE | os.O_RDWR, 0o640) for _ in range(2))
os.write(kept, b'named'); os.write(dropped, b'never'); assert os.listdir('.') == []
os.link(f'/proc/self/fd/{kept}', 'f', src_dir_fd=kept, follow_symlinks=True); os.write(kept, b' and more'); os.close(kept)");
}

#[test]
fn any_bytes_make_a_name() {
    as_on_disk("
os.mkdir(b'\\xff\\xfe'); write(b'\\xff\\xfe/caf\\xe9 \\n', b'x'); os.rename(b'\\xff\\xfe', b'\\xfd'); write('n' * 255, b'x')
assert os.listdir(b'\\xfd') == [b'caf\\xe9 \\n']");
}

#[test]
fn a_large_directory_lists_whole_while_it_changes() {
    as_on_disk(
        "
names = {f'file-{n}' for n in range(600)}
for name in names: write(name, b'')
seen = []
for entry in os.scandir('.'): seen.append(entry.name); os.remove(entry.name)
assert sorted(seen) == sorted(names)",
    );
}

#[test]
fn a_file_keeps_its_number_and_times_when_it_lands() {
    as_on_disk("
import time
for data in (b'new', b'changed'):
    fd = os.open('f', os.O_WRONLY | os.O_CREAT); os.write(fd, data); before = os.fstat(fd); os.close(fd); time.sleep(0.05)
    os.close(os.open('f', os.O_RDONLY)); after = os.stat('f')
    assert all(getattr(before, it) == getattr(after, it) for it in ('st_ino', 'st_mtime_ns', 'st_ctime_ns')), (before, after)");
}

#[test]
fn statfs_is_the_disks() {
    let (project, _) = Project::mounted("src/");
    let sizes = "stat -f -c '%b %S %c %l' .";
    assert_eq!(project.inside(sizes).ok(), project.sh(sizes).ok());
}

#[test]
fn a_mapping_that_is_refused_leaves_no_trace_in_the_page_cache() {
    let (project, _) = Project::mounted("src/");
    let script = "python3 -c \"
import ctypes, os
libc = ctypes.CDLL(None); libc.mmap.restype = ctypes.c_void_p
fd = os.open('src/lib.rs', os.O_RDWR); address = libc.mmap(None, 20, 3, 1, fd, 0); os.close(fd)
ctypes.memmove(address, b'// TODO: x\\n', 11); libc.munmap(ctypes.c_void_p(address), 20)\"";
    project.inside(script).ok();
    assert!(crate::support::eventually(|| project.refusals() == ["STUB_DETECTED src/lib.rs"]));
    assert_eq!(project.inside("cat src/lib.rs").stdout, "pub fn one() -> u8 {\n    1\n}\n");
}

#[test]
fn a_watcher_sees_the_mounts_own_changes() {
    let (project, _) = Project::mounted("src/");
    let script = r#"node -e '
        const seen = new Set(), watcher = fs.watch("src", (_, name) => {
            seen.add(name);
            if (seen.has("a.txt") && seen.has("new.txt")) { console.log([...seen].sort().join(" ")); watcher.close(); }
        });
        child_process.execSync("echo x >> src/a.txt; echo x > src/new.txt")'"#;
    assert_eq!(project.inside(script).ok(), "a.txt new.txt");
}

#[test]
fn a_directorys_times_move_with_its_names_and_not_when_they_land() {
    as_on_disk(
        "
import subprocess, time
def times():
    # A command lands what is waiting. The 0x2000 has `statx` go around the kernel's cache.
    subprocess.run(['kaizafs', '-C', os.environ['ROOT'], 'status'], check=True, capture_output=True)
    return shown()
def shown():
    found = ctypes.create_string_buffer(256)
    assert ctypes.CDLL(None).statx(-100, b'.', 0x2000, 0x7ff, found) == 0
    time.sleep(0.02)
    return found.raw[96:108], found.raw[112:124]
def moved(old, new): return old[0] != new[0] and old[1] != new[1]
before = shown()
with open('f', 'w') as file:
    created = shown(); assert moved(before, created)
    file.write('one')
assert times() == created
write('f', b'two'); assert times() == created
with open('g', 'w') as file:
    os.utime('.', (1, 1)); before = shown()
assert times() == before and os.stat('.').st_mtime == 1
for change in [lambda: os.rename('g', 'h'), lambda: os.mkdir('__pycache__'), lambda: os.unlink('h')]:
    change(); after = shown(); assert moved(before, after) and times() == after; before = after
",
    );
}

#[test]
fn a_running_program_cannot_be_truncated() {
    as_on_disk(
        "
import shutil, subprocess
shutil.copy(shutil.which('sleep'), 'sleep'); size = os.path.getsize('sleep')
with subprocess.Popen(['./sleep', '600']) as running:
    try: os.open('sleep', os.O_RDONLY | os.O_TRUNC)
    except OSError as error: found = error.errno
    running.kill()
assert (found, os.path.getsize('sleep')) == (errno.ETXTBSY, size)
",
    );
}

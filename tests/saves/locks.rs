//! File locks hold across sessions and against the real tree.

use crate::support::Project;

/// Mounted twice, at `m` and `n`.
fn two_sessions() -> Project {
    let (project, plan) = Project::mounted("src/");
    project.mount_at("n", &format!("--plan {plan}"));
    project.sh("mkdir target; touch target/a.txt").ok();
    project
}

#[test]
fn a_lock_keeps_out_every_other_way_to_the_file() {
    let project = two_sessions();
    let script = "import fcntl, itertools, os, sys
def other_gets(lock, path, mode):
    if os.fork() == 0:
        try: lock(open(path, 'r+'), mode | fcntl.LOCK_NB)
        except OSError: os._exit(1)
        os._exit(0)
    return os.wait()[1] == 0
for lock, zone, ours, theirs in itertools.product((fcntl.flock, fcntl.lockf), ('src', 'target'), ('m', 'project'), ('m', 'n', 'project')):
    path, case = f'{theirs}/{zone}/a.txt', (lock, zone, ours, theirs)
    with open(f'{ours}/{zone}/a.txt', 'r+') as file:
        lock(file, fcntl.LOCK_SH)
        assert other_gets(lock, path, fcntl.LOCK_SH) and not other_gets(lock, path, fcntl.LOCK_EX), case
        lock(file, fcntl.LOCK_EX)
        assert not other_gets(lock, path, fcntl.LOCK_SH), case
    with open(path, 'r+') as file: lock(file, fcntl.LOCK_EX)";
    project.sh(&format!("cd $DIR; python3 - <<'PY'\n{script}\nPY")).ok();
}

#[test]
fn a_wait_for_a_lock_can_be_interrupted() {
    let project = two_sessions();
    project.inside("flock src/a.txt timeout 0.3 flock $DIR/n/src/a.txt true").exits(124);
}

#[test]
fn no_update_made_under_a_lock_is_lost() {
    let project = two_sessions();
    let script = "echo 0 > $M/src/count; printf 0 > $M/src/other; kaizafs status > /dev/null
        count() { cd $DIR/$1; for i in $(seq 25); do
            flock src/lib.rs sh -c 'echo $(($(cat src/count) + 1)) > src/count'
            python3 -Sc \"import fcntl; f = open('src/other', 'r+'); fcntl.lockf(f, fcntl.LOCK_EX); n = int(f.read()); f.seek(0); f.write(str(n + 1)); f.close()\"
        done; }
        count m & count n & count m & wait";
    assert_eq!(project.sh(script).stderr, "");
    assert_eq!(
        (project.read("src/count"), project.read("src/other")),
        ("75\n".into(), "75".into())
    );
}

#[test]
fn sqlite_keeps_every_commit_from_two_sessions() {
    let project = two_sessions();
    for db in ["target/x.db", "src/x.db"] {
        let script = format!(
            "sqlite3 $M/{db} 'create table t (n)'; kaizafs status > /dev/null
            insert() {{ for i in $(seq 20); do echo \"insert into t values ($i);\"; done | sqlite3 -cmd '.timeout 60000' $DIR/$1/{db}; }}
            insert m & insert n & wait; sqlite3 $M/{db} 'pragma integrity_check; select count(*) from t'"
        );
        let ran = project.sh(&script);
        assert_eq!((ran.stdout.as_str(), ran.stderr.as_str()), ("ok\n40\n", ""), "{db}");
    }
}

#[test]
fn whoever_takes_a_lock_reads_what_its_last_holder_wrote() {
    let project = two_sessions();
    let script = "import fcntl, os
open('m/target/n', 'w').write('000')
files = [os.open(f'{mount}/target/n', os.O_RDWR) for mount in 'mn']
for count in range(100):
    file = files[count % 2]; fcntl.lockf(file, fcntl.LOCK_EX)
    assert int(os.pread(file, 3, 0)) == count
    os.pwrite(file, b'%03d' % (count + 1), 0); os.pread(file, 3, 0); fcntl.lockf(file, fcntl.LOCK_UN)";
    project.sh(&format!("mkdir -p $M/target; cd $DIR; python3 - <<'PY'\n{script}\nPY")).ok();
}

#[test]
fn sqlite_in_wal_mode_works_in_one_session_at_a_time() {
    let project = two_sessions();
    let script = "import os, sqlite3, subprocess
db = sqlite3.connect('m/target/x.db', isolation_level=None); db.execute('pragma journal_mode = wal'); db.execute('create table t (n)')
inserts = 'insert into t values (1);' * 50
writers = [subprocess.Popen(['sqlite3', '-cmd', '.timeout 60000', 'm/target/x.db', inserts]) for _ in range(3)]
assert [writer.wait() for writer in writers] == [0, 0, 0]
assert db.execute('select count(*) from t').fetchone() == (150,)
try: os.open('n/target/x.db-shm', os.O_RDWR)
except OSError as error: print(error.strerror)";
    assert_eq!(
        project.sh(&format!("cd $DIR; python3 - <<'PY'\n{script}\nPY")).ok(),
        "Device or resource busy"
    );
}

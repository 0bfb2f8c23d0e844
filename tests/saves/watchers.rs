//! Watchers in a mount hear of changes to the real tree.

use crate::support::{Project, eventually};

/// Runs a script in a run, and `outside` in the real tree once that has made `target/.log/go`.
fn side_by_side(project: &Project, script: &str, outside: &str) {
    project.sh("mkdir -p target/.log").ok();
    std::fs::write(project.root.join("target/.log/script"), script).unwrap();
    let run = "kaizafs run --scope src/ --purpose Watch -- timeout 60 bash target/.log/script";
    std::thread::scope(|scope| {
        let run = scope.spawn(|| project.sh(run));
        while !run.is_finished() && !eventually(|| project.root.join("target/.log/go").exists()) {}
        project.sh(outside).ok();
        run.join().unwrap().ok();
    });
}

/// Watches `src` and `target` in a run while `inside` runs there, and then `outside` in the real
/// tree. Returns the events, without those of opening and reading.
fn events(project: &Project, inside: &str, outside: &str) -> Vec<String> {
    let watch = format!(
        "inotifywait -m -e create,delete,move,modify,close_write,attrib --format '%e %w%f' \
             src target > /tmp/events 2> /tmp/ready &
         until grep -qs established /tmp/ready; do sleep 0.02; done
         {inside}
         touch target/.log/go
         until [ $(grep -c 'CREATE.*zz-end' /tmp/events) = 2 ]; do sleep 0.02; done
         cp /tmp/events target/.log/events"
    );
    side_by_side(project, &watch, &format!("{outside}; touch src/zz-end target/zz-end"));
    let events = project.read("target/.log/events");
    events.lines().filter(|line| !line.contains("zz-end")).map(str::to_owned).collect()
}

#[test]
fn outside_changes_are_heard_and_are_not_the_sessions() {
    let project = Project::new();
    project.sh("mkdir -p target src/gone; echo x > src/from; echo x > target/built").ok();
    let outside = "echo more >> src/a.txt; sed -i s/one/two/ src/lib.rs; echo new > src/new
        rm src/old.rs; mv src/from src/to; mkdir src/made; rmdir src/gone; chmod 600 target/built";
    let heard = events(&project, "cat src/lib.rs > /dev/null", outside);
    for event in [
        "MODIFY src/a.txt",
        "CLOSE_WRITE,CLOSE src/a.txt",
        "MODIFY src/lib.rs",
        "CREATE src/new",
        "DELETE src/old.rs",
        "DELETE src/from",
        "CREATE src/to",
        "CREATE,ISDIR src/made",
        "DELETE,ISDIR src/gone",
        "ATTRIB target/built",
    ] {
        assert!(heard.iter().any(|heard| heard == event), "no {event} in {heard:#?}");
    }
    assert_eq!(project.landed(), [""; 0]);
    assert_eq!(project.refusals(), [""; 0]);
    assert_eq!(project.read("src/a.txt"), "one\ntwo\nmore\n");
    project.sh("test -s src/to && test -s src/new && test -d src/made && test ! -e src/from").ok();
}

#[test]
fn a_change_in_the_mount_is_heard_once() {
    let project = Project::new();
    let inside = "for dir in src target; do
            mkdir $dir/d; echo x > $dir/f; mv $dir/f $dir/g; mkdir $dir/e; rmdir $dir/e
        done";
    let heard = events(&project, inside, "true");
    for dir in ["src", "target"] {
        for (event, times) in [("CREATE %/f", 1), ("CREATE,ISDIR %/d", 1), ("CREATE %/g", 0)] {
            let event = event.replace('%', dir);
            assert_eq!(heard.iter().filter(|heard| **heard == event).count(), times, "{heard:#?}");
        }
    }
}

#[test]
fn an_echo_never_follows_a_symlink_out_of_the_mount() {
    let project = Project::new();
    let outside = "rm target/sub/*; rmdir target/sub; ln -s $DIR/elsewhere target/sub";
    project.sh("mkdir -p target/sub ../elsewhere; touch {target/sub,../elsewhere}/{1..300}").ok();
    events(&project, "ls target/sub > /dev/null", outside);
    assert_eq!(project.sh("ls ../elsewhere | wc -l").ok(), "300");
}

#[test]
fn vite_serves_what_an_editor_has_saved_outside() {
    let project = Project::new();
    let installed = concat!(env!("CARGO_MANIFEST_DIR"), "/target/watchers/node_modules");
    project
        .sh(&format!("cp -a {installed}/ . && echo 'export default 1' | tee src/{{a,b}}.js"))
        .ok();
    let script = r#"node --input-type=module -e '
        import { createServer } from "vite";
        import { writeFileSync } from "fs";
        const server = await createServer({ server: { middlewareMode: true, ws: false } });
        const serves = async (name, text) => (await server.transformRequest(name)).code.includes(text);
        const pause = () => new Promise((done) => setTimeout(done, 20));
        for (const name of ["a.js", "b.js"]) {
            await serves("/src/" + name, "1");
            while (!server.watcher.getWatched()[process.cwd() + "/src"]?.includes(name)) await pause();
        }
        writeFileSync("target/.log/go", "");
        while (!(await serves("/src/a.js", "in place") && await serves("/src/b.js", "renamed"))) await pause();
        await server.close();'"#;
    let outside =
        "echo 'export default \"in place\"' > src/a.js; sed -i 's/1/\"renamed\"/' src/b.js";
    side_by_side(&project, script, outside);
}

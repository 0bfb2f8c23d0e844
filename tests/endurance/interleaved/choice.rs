//! The seeded choice of the next operation.

use super::ops::{Call, How, LOG, MOUNTS, Op, REVIEWED, TOPS, is_plain};
use super::saves::Descriptor;
use super::world::World;
use crate::rig::Dice;

const ACTORS: usize = 4;

/// What a stretch of operations favours. Choices that were always even would seldom meet.
pub struct Theme {
    /// The file that half of the operations go to.
    file: String,
    mounts: &'static [&'static str],
    has_stubs: bool,
}

impl Theme {
    pub fn choose(dice: &mut Dice) -> Self {
        let files =
            [LOG, LOG, REVIEWED, "src/a.rs", "src/b.rs", "src/d/a.rs", "out/a.rs", "target/d/a.rs"];
        Self {
            file: dice.pick(&files).into(),
            mounts: dice.pick(&[&MOUNTS[..1], &MOUNTS, &MOUNTS]),
            has_stubs: dice.below(3) > 0,
        }
    }

    pub fn next_op(&self, dice: &mut Dice, world: &mut World) -> Op {
        let actor = dice.below(ACTORS);
        let busy = world.open.get(&actor);
        // A path that was just vacated is soon written again, as by a tool that replaces a file.
        if busy.is_none()
            && let Some((mount, path)) = world.vacated.take()
            && is_plain(&path)
            && path.ends_with(".rs")
        {
            return Op::Open { actor, mount, path, how: How::Truncate, watched: true };
        }
        let mount = dice.pick(self.mounts);
        let path = if dice.below(2) == 0 { self.file.clone() } else { any_file(dice) };
        let is_log = [LOG, REVIEWED].contains(&path.as_str());
        let movable = if is_log { any_file(dice) } else { path.clone() };
        let hows = [How::Read, How::Append, How::Append, How::Update, How::Truncate, How::Truncate];
        let how = dice.pick(if is_log { &hows[..3] } else { &hows });
        match (dice.below(100), busy) {
            (0..5, _) if path == LOG => Op::Race(path, How::Append),
            (0..5, _) if is_plain(&path) => {
                Op::Race(path, dice.pick(&[How::Append, How::Truncate]))
            }
            (0..74, None) => Op::Open { actor, mount, path, how, watched: dice.below(3) > 0 },
            (0..74, Some(busy)) => Op::Call(actor, self.next_call(dice, busy)),
            (74..77, Some(busy)) => Op::SyncAsReader(busy.mount, busy.paths[0].clone()),
            (74..79, _) => Op::Touch(mount, path, dice.pick(&[0o600, 0o644])),
            (79..82, _) => Op::Rename(mount, movable, any_file(dice)),
            (82..85, _) => Op::Rename(mount, any_file(dice), movable),
            (85..88, _) => Op::Rename(mount, any_dir(dice), any_dir(dice)),
            (88..91, _) => Op::Unlink(mount, movable),
            (91, _) => Op::Mkdir(mount, any_dir(dice)),
            (92..94, _) => Op::AppendOutside(dice.pick(&[LOG, "src/a.rs"]).into()),
            (94, _) => Op::ReplaceOutside(dice.pick(&["src/a.rs", "src/b.rs"]).into()),
            (95..97, _) => Op::Policy { free: dice.below(2) == 0, review: dice.below(3) == 0 },
            (97..99, _) => Op::Status,
            _ => Op::Crash(mount),
        }
    }

    fn next_call(&self, dice: &mut Dice, descriptor: &Descriptor) -> Call {
        if descriptor.how == How::Read {
            return dice.pick(&[Call::Read, Call::Sync, Call::Close]);
        }
        match dice.below(20) {
            _ if descriptor.failed => dice.pick(&[Call::Write, Call::Close, Call::Close]),
            0..4 if self.has_stubs && descriptor.paths[0] != REVIEWED => Call::WriteStub,
            4..7 => Call::CloseDuplicate,
            7 => Call::Sync,
            8 => Call::Close,
            9..17 if !descriptor.lines.is_empty() => Call::Close,
            _ => Call::Write,
        }
    }
}

fn any_file(dice: &mut Dice) -> String {
    let dir = match dice.below(2) {
        0 => "src",
        _ => dice.pick(&["src/d", "target", "target/d", "out", "out/d", "locked"]),
    };
    format!("{dir}/{}.rs", dice.pick(&["a", "b"]))
}

fn any_dir(dice: &mut Dice) -> String {
    format!("{}/d", dice.pick(&TOPS[..3]))
}

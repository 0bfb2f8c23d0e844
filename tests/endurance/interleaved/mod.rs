//! Single system calls of several programs in two sessions, interleaved by a seed.
//!
//! The test does not predict each result. Every line that is written is unique, and the promises
//! are checked by where those lines end up. A failure prints the seed, the calls and their results.

mod caller;
mod choice;
mod ops;
mod promises;
mod saves;
mod world;

use self::choice::Theme;
use self::world::World;
use crate::rig::{self, Dice, length};

#[test]
fn the_promises_hold_between_any_two_system_calls() {
    for seed in (rig::seed()..).take(length(3, 40)) {
        println!("ENDURANCE_SEED={seed}");
        let mut world = World::new();
        let mut dice = Dice(seed);
        for _ in 0..length(12, 25) {
            let theme = Theme::choose(&mut dice);
            for _ in 0..50 {
                let op = theme.next_op(&mut dice, &mut world);
                world.run(op);
            }
        }
        world.finish();
    }
}

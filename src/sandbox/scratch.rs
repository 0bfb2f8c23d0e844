//! How much each of the sandbox's in-memory directories may hold.
//!
//! Left to itself, every tmpfs may take half of memory, so two could exhaust the machine.

use std::fs;
use std::sync::LazyLock;

const GIB: u64 = 1 << 30;

/// What a scratch directory is for, which decides its size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Use {
    /// Where compilers and package managers unpack and build.
    Builds,
    /// A tool's occasional files.
    Data,
    /// Sockets and locks.
    Runtime,
}

impl Use {
    /// The most bytes that such a directory may hold on this machine.
    pub fn max_bytes(self) -> u64 {
        static MEMORY: LazyLock<u64> = LazyLock::new(|| {
            memory_bytes().unwrap_or_else(|| {
                log::debug!("cannot read the size of memory from /proc/meminfo");
                8 * GIB
            })
        });
        self.share_of(*MEMORY)
    }

    fn share_of(self, memory: u64) -> u64 {
        match self {
            Self::Builds => (2 * GIB).clamp(memory / 4, memory / 2),
            Self::Data => memory / 8,
            Self::Runtime => memory / 64,
        }
    }
}

fn memory_bytes() -> Option<u64> {
    let table = fs::read_to_string("/proc/meminfo").ok()?;
    let total = table.lines().find_map(|line| line.strip_prefix("MemTotal:"))?;
    total.trim().strip_suffix(" kB")?.parse::<u64>().ok()?.checked_mul(1024)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_machine_still_has_room_for_a_build() {
        let sizes = [2, 6, 64].map(|memory| Use::Builds.share_of(memory * GIB) / GIB);
        assert_eq!(sizes, [1, 2, 16]);
    }
}

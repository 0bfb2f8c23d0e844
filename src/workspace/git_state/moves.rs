//! The values that sessions gave one thing, such as a ref, and the way back through them.

/// The changes to one value, oldest first. Changes that follow on from each other are merged, so
/// between two that remain, someone else has changed the value.
pub struct Moves<T>(Vec<(T, T)>);

impl<T> Default for Moves<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

/// How far back a value can be taken.
pub struct Reversed<'a, T> {
    pub value: &'a T,
    /// How many of the oldest changes stay, because someone else's work is on top of them.
    pub blocked: usize,
}

impl<T: PartialEq> Moves<T> {
    pub fn push(&mut self, old: T, new: T) {
        let old = self.0.pop_if(|(_, last)| *last == old).map_or(old, |(first, _)| first);
        if old != new {
            self.0.push((old, new));
        }
    }

    /// Each old and new value. It is empty if the changes amount to nothing.
    pub fn as_slice(&self) -> &[(T, T)] {
        &self.0
    }

    /// Reverses the changes from the newest back, each only if its result is still there. With
    /// `overwrites`, the value is the first of all whatever is in the way.
    pub fn reverse<'a>(&'a self, now: &'a T, overwrites: bool) -> Reversed<'a, T> {
        let first = self.0.first().map_or(now, |(first, _)| first);
        let mut value = now;
        for (index, (old, new)) in self.0.iter().enumerate().rev() {
            if value == new {
                value = old;
            } else if value == first {
                break;
            } else if value != old {
                return Reversed {
                    value: if overwrites { first } else { value },
                    blocked: index + 1,
                };
            }
        }
        Reversed { value, blocked: 0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reversed(changes: &[(char, char)], now: char) -> (char, usize) {
        let mut moves = Moves::default();
        changes.iter().for_each(|&(old, new)| moves.push(old, new));
        let Reversed { value, blocked } = moves.reverse(&now, false);
        (*value, blocked)
    }

    #[test]
    fn it_goes_back_as_far_as_anothers_work() {
        assert_eq!(reversed(&[('a', 'b'), ('b', 'c')], 'c'), ('a', 0));
        assert_eq!(reversed(&[('a', 'b')], 'p'), ('p', 1));
        assert_eq!(reversed(&[('a', 'b'), ('p', 'c')], 'c'), ('p', 1));
        assert_eq!(reversed(&[('a', 'b'), ('p', 'a')], 'a'), ('p', 1));
    }

    #[test]
    fn what_is_undone_already_is_no_obstacle() {
        assert_eq!(reversed(&[('a', 'b'), ('b', 'a')], 'p'), ('p', 0));
        assert_eq!(reversed(&[('a', 'b'), ('p', 'c')], 'a'), ('a', 0));
    }
}

//! A linear classifier: a sketch's score is the sum of the weights of its features.
//!
//! `classes.txt` groups words of like meaning, so that what is learnt of one holds for the others.
//! `tests/rules/training.rs` writes `weights.txt`.

use std::collections::{BTreeSet, HashMap};
use std::sync::LazyLock;

use super::sketch::{Sketch, Work};

/// A text of more words than this says less with each, so that length alone cannot add up to a stub.
const USUAL_WORDS: f32 = 14.0;
/// How much a single word counts, beside its class.
const WORD: f32 = 0.5;

pub struct Model<'a> {
    /// The class of a word, or of two words with `_` between them.
    classes: HashMap<&'a str, &'a str>,
    weights: HashMap<&'a str, f32>,
}

impl<'a> Model<'a> {
    pub fn built_in() -> &'static Model<'static> {
        static MODEL: LazyLock<Model> =
            LazyLock::new(|| Model::new(include_str!("classes.txt"), include_str!("weights.txt")));
        &MODEL
    }

    /// Reads lines of a class's name and its words, and lines of a feature and its weight.
    pub fn new(classes: &'a str, weights: &'a str) -> Self {
        let rows = |text: &'a str| {
            text.lines()
                .filter(|line| !line.starts_with('#'))
                .filter_map(|line| line.split_once(' '))
        };
        let classes = rows(classes)
            .flat_map(|(class, words)| words.split(' ').map(move |word| (word, class)));
        let weights = rows(weights).filter_map(|(name, weight)| Some((name, weight.parse().ok()?)));
        Self { classes: classes.collect(), weights: weights.collect() }
    }

    /// The logarithm of the odds that the function is a stub.
    pub fn score(&self, sketch: &Sketch) -> f32 {
        let mut name = String::new();
        let weighed = self
            .features(sketch)
            .into_iter()
            .filter_map(|(parts, value)| Some(self.weights.get(join(&mut name, &parts))? * value));
        weighed.sum()
    }

    /// The features that a sketch has, each once and with how strongly. A name comes in parts.
    pub fn features<'s>(&'s self, sketch: &'s Sketch) -> Vec<([&'s str; 4], f32)> {
        let mut term = String::new();
        let mut features: Vec<_> =
            sketch.facts.iter().map(|fact| (["is:", fact, "", ""], 1.0)).collect();
        for (place, word) in sketch.name_words.iter().enumerate() {
            let place = if place == 0 { "verb:" } else { "name:" };
            let class = self.class(join(&mut term, &[word, "()"]));
            features.extend(class.map(|class| ([place, class, "", ""], 1.0)));
        }
        let shape = match sketch.work {
            Work::Hollow => "hollow:",
            Work::Slight | Work::Busy => "works:",
            Work::Absent => "absent:",
        };
        let texts =
            [("above:", &sketch.above), ("in:", &sketch.inside), ("string:", &sketch.strings)];
        for (place, words) in texts {
            let strength = (USUAL_WORDS / words.len().max(1) as f32).sqrt().min(1.0);
            let mut classes = BTreeSet::new();
            for word in words {
                features.push((["word:", stem(word), "", ""], WORD * strength));
                classes.extend(self.class(word));
            }
            for [first, second] in words.array_windows() {
                features.push((["word:", first, "_", stem(second)], WORD * strength));
                classes.extend(self.class(join(&mut term, &[first, "_", second])));
            }
            for class in &classes {
                features.push(([shape, class, "", ""], strength));
                features.push(([place, class, "", ""], WORD * strength));
                let later = classes.iter().filter(|other| *other > class);
                features.extend(later.map(|other| (["both:", class, "+", other], WORD * strength)));
            }
        }
        features.sort_unstable_by(|a, b| a.0.cmp(&b.0).then(b.1.total_cmp(&a.1)));
        features.dedup_by_key(|(name, _)| *name);
        features
    }

    fn class(&self, term: &str) -> Option<&'a str> {
        self.classes.get(term).or_else(|| self.classes.get(term.strip_suffix('s')?)).copied()
    }
}

/// A word without the ending that grammar gave it.
fn stem(word: &str) -> &str {
    let stems = ["ing", "ed", "es", "s", "e"].into_iter().filter_map(|end| word.strip_suffix(end));
    stems.into_iter().find(|stem| stem.len() > 2).unwrap_or(word)
}

/// The parts as one text, in a buffer that is used again.
fn join<'a>(buffer: &'a mut String, parts: &[&str]) -> &'a str {
    buffer.clear();
    buffer.extend(parts.iter().copied());
    buffer
}

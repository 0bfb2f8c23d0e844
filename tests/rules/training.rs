//! Trains the model of `stub.hollow` on `training/`, all of which a model wrote and labelled.
//!
//! Each piece of code there has a `§` where a remark goes. Every remark is put into several functions of
//! each kind, so that the weight of a word does not depend on the code that it was written for.

use std::collections::BTreeMap;
use std::fs;

use kaizafs::inspect::{Model, sketches};

use crate::corpus::{Case, cases};
use crate::path;

const ROUNDS: usize = 20;
const RATE: f64 = 0.25;
/// How much a weight shrinks each time that it is used.
const DECAY: f64 = 0.002;
/// A smaller weight is left out.
const LEAST: f64 = 0.06;
/// The label of a stub that does not say what it is. It earns a warning.
const UNSPOKEN: f64 = 0.8;

/// A function's features, and how likely it is to be a stub.
type Example = (Vec<(String, f32)>, f64);

fn file(name: &str) -> String {
    format!("{}/{name}", env!("CARGO_MANIFEST_DIR"))
}

fn data(name: &str) -> &'static str {
    fs::read_to_string(file(&format!("tests/rules/training/{name}.txt"))).unwrap().leak()
}

/// Each of the first remarks, followed by one of the second.
fn joined(first: &[&str], second: &[&str]) -> Vec<&'static str> {
    let pairs = first.iter().zip(second.iter().cycle().step_by(7));
    pairs.map(|(first, second)| &*format!("{first} {second}").leak()).collect()
}

fn examples(model: &Model) -> Vec<Example> {
    let [stubs, honest, working, gaps, blocks] = ["stubs", "honest", "working", "gaps", "blocks"]
        .map(|name| cases(data(name)).collect::<Vec<Case>>());
    let [confessions, elisions, reasons, plain] = ["confessions", "elisions", "reasons", "plain"]
        .map(|name| data(name).lines().skip(1).collect::<Vec<_>>());
    // Real comments run on, and their length must not add up to a stub.
    let prose = joined(&plain, &joined(&reasons, &plain));
    let asides = joined(&confessions, &plain);
    let silence = vec![""; stubs.len().max(honest.len())];
    let mut examples = Vec::new();
    for (remarks, functions, times, label) in [
        (&confessions, &stubs, 2, 1.0),
        (&confessions, &honest, 1, 0.9),
        (&confessions, &working, 2, 1.0),
        (&confessions, &blocks, 1, 1.0),
        (&elisions, &working, 2, 1.0),
        (&elisions, &gaps, 4, 1.0),
        (&elisions, &blocks, 1, 1.0),
        (&reasons, &stubs, 2, 0.0),
        (&reasons, &honest, 2, 0.0),
        (&reasons, &working, 1, 0.0),
        (&reasons, &gaps, 1, 0.0),
        (&reasons, &blocks, 1, 0.0),
        (&plain, &stubs, 1, UNSPOKEN),
        (&plain, &honest, 2, 0.0),
        (&plain, &working, 3, 0.0),
        (&plain, &gaps, 2, 0.0),
        (&plain, &blocks, 1, 0.0),
        (&prose, &honest, 1, 0.0),
        (&prose, &working, 2, 0.0),
        (&prose, &gaps, 1, 0.0),
        (&asides, &stubs, 1, 1.0),
        (&silence, &stubs, 3, UNSPOKEN),
        (&silence, &honest, 4, 0.0),
    ] {
        let repeated = remarks.iter().flat_map(|remark| std::iter::repeat_n(remark, times));
        for (remark, function) in repeated.zip(functions.iter().cycle()) {
            let text = function.text.replace('§', remark);
            let sketch = sketches(&path(function.path), text.as_bytes()).pop();
            let Some(sketch) = sketch else { continue };
            let features = model.features(&sketch).into_iter();
            examples.push((features.map(|(name, value)| (name.concat(), value)).collect(), label));
        }
    }
    examples
}

/// Logistic regression, by gradient descent in an order that is mixed but always the same.
fn fit(examples: &[Example]) -> BTreeMap<&str, f64> {
    let mut places = BTreeMap::new();
    let mut rows = Vec::new();
    for (features, label) in examples {
        let row = features.iter().map(|(name, value)| {
            let next = places.len();
            (*places.entry(name.as_str()).or_insert(next), f64::from(*value))
        });
        rows.push((rows.len().wrapping_mul(0x9e37_79b9) % 65_521, row.collect::<Vec<_>>(), *label));
    }
    rows.sort_by_key(|(order, ..)| *order);
    let mut weights = vec![0.0; places.len()];
    for round in 1..=ROUNDS {
        let rate = RATE / round as f64;
        for (_, row, label) in &rows {
            let score: f64 = row.iter().map(|&(place, value)| weights[place] * value).sum();
            let error = label - 1.0 / (1.0 + (-score).exp());
            for &(place, value) in row {
                weights[place] += rate * (error * value - DECAY * weights[place]);
            }
        }
    }
    places.into_iter().map(|(name, place)| (name, weights[place])).collect()
}

/// With `RETRAIN` set, this rewrites the weights.
#[test]
fn the_weights_are_what_training_gives() {
    let classes = fs::read_to_string(file("src/inspect/source/hollow/classes.txt")).unwrap();
    let examples = examples(&Model::new(&classes, ""));
    let kept = fit(&examples).into_iter().filter(|(_, weight)| weight.abs() >= LEAST);
    let lines: String = kept.map(|(name, weight)| format!("{name} {weight:.2}\n")).collect();
    let trained = format!("# Written by tests/rules/training.rs. Do not edit.\n{lines}");
    let weights = file("src/inspect/source/hollow/weights.txt");
    if std::env::var_os("RETRAIN").is_some() {
        fs::write(&weights, &trained).unwrap();
    }
    let is_current = fs::read_to_string(weights).unwrap() == trained;
    assert!(is_current, "run `RETRAIN=1 cargo test --test rules training`");
}

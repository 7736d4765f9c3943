//! The real `helm` as the judge. Generated sequences of actions on generated charts are played with Helm and with
//! Oarlock, each in namespaces of its own, and the two sides are compared after every action.
//!
//! A seed gives a [`chart::Family`] and an [`actions::Sequence`], which [`script`] turns into steps. In [`play`], the two
//! players take each step, while the [`journal`] records what happens. [`observe`] reduces each side's record to an
//! account, [`allowed`] applies the differences that the manual lists, and [`compare`] reports any other.

mod actions;
mod allowed;
mod chart;
mod compare;
mod helm_player;
mod journal;
mod oarlock_player;
mod observe;
mod play;
mod script;
mod shrink;
mod stage;
mod stand_in;
mod templates;

use std::collections::BTreeMap;

use parking_lot::Mutex;

use self::{actions::Sequence, chart::Family, stage::Stage};
use crate::support::*;

/// How many seeds in a row share a family, since packing and loading a chart cost more than a sequence does.
const SEEDS_PER_FAMILY: u64 = 25;
/// How many sequences are played at the same time.
const AT_ONCE: usize = 8;

/// The seeds that showed each kind of difference.
type Findings = Mutex<BTreeMap<String, Vec<u64>>>;

#[test]
fn generated_sequences_go_as_they_do_under_helm() {
    let first = setting("OARLOCK_TEST_SEED", 0);
    let count = setting("OARLOCK_TEST_SEQUENCES", 6);
    let seeds: Vec<_> = (first..first + count).collect();
    let family_of = |seed: &u64| seed / SEEDS_PER_FAMILY;

    let findings = Findings::default();
    let mut stage = Stage::start(Family::generate(family_of(&first)));
    for seeds in seeds.chunk_by(|one, other| family_of(one) == family_of(other)) {
        if family_of(&seeds[0]) != stage.family.number {
            stage.change_family(Family::generate(family_of(&seeds[0])));
        }
        let queue = Mutex::new(seeds.iter().copied());
        let next = || queue.lock().next();
        std::thread::scope(|scope| {
            for _ in 0..AT_ONCE {
                scope
                    .spawn(|| std::iter::from_fn(next).for_each(|it| judge(&stage, it, &findings)));
            }
        });
        let played = seeds[seeds.len() - 1] + 1 - first;
        let failed = findings.lock().values().flatten().count();
        println!("{played} sequences from the seed {first} on: {failed} differ");
    }
    let findings = findings.into_inner();
    let lines = findings
        .iter()
        .map(|(kind, seeds)| format!("\n{kind}: the seeds {seeds:?}"));
    assert!(
        findings.is_empty(),
        "Oarlock differs from Helm:{}",
        String::from_iter(lines)
    );
}

/// Plays a seed's sequence, and reports its difference. The first sequence with each kind of difference is shrunk.
fn judge(stage: &Stage, seed: u64, findings: &Findings) {
    let sequence = Sequence::generate(&stage.family, seed);
    let Err(finding) = play::play(stage, &sequence) else {
        return;
    };
    let plays = {
        let mut findings = findings.lock();
        let seeds = findings.entry(finding.difference.kind.clone()).or_default();
        seeds.push(seed);
        match seeds.len() {
            1 => setting("OARLOCK_TEST_SHRINK", 30),
            _ => 0,
        }
    };
    let (sequence, finding) = shrink::shrink(stage, sequence, finding, plays as usize);
    println!(
        "Seed {seed}, {}\n  {}\n{}  To replay: OARLOCK_TEST_SEED={seed} OARLOCK_TEST_SEQUENCES=1 make test TESTS=differential::\n",
        finding.difference.kind,
        finding.difference.detail,
        sequence.describe(&stage.family),
    );
}

#[test]
fn the_manual_lists_exactly_the_allowed_differences() {
    let page = std::fs::read_to_string(in_repo("docs/reference/helm.md")).unwrap();
    let (_, rest) = page.split_once("\n## Differences from Helm\n").unwrap();
    let section = rest.split("\n## ").next().unwrap();
    let rows = section.lines().filter(|line| line.starts_with('|')).skip(2);
    let names = rows.map(|row| row.split('|').nth(1).unwrap().trim());
    assert_eq!(Vec::from_iter(names), allowed::NAMES);
}

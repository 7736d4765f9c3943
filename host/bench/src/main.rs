//! `make bench`: the same WebApp workload for each contender, each on a fresh control plane.
//!
//! The arguments choose among the [`PARTS`]. `quick` is one small run of each, and by default has only
//! `1000`, `alone` and `controllers`. `once` is one run at full size.

mod alone;
mod controllers;
mod externals;
mod languages;
mod policies;
mod race;
mod rehearsal;
mod releases;
mod report;
mod stage;
mod web_view;
mod workload;

use oarlock_testkit::target_dir;

const PARTS: [&str; 11] = [
    "1000",
    "10000",
    "alone",
    "rehearsal",
    "externals",
    "controllers",
    "releases",
    "languages",
    "rego",
    "cel",
    "web",
];

/// Each measure with the value from each run.
#[derive(Default)]
pub struct Figures(Vec<(String, Vec<f64>)>);

impl Figures {
    fn add(&mut self, measure: &str, value: f64) {
        eprintln!("  {measure}: {value:.3}");
        match self.0.iter_mut().find(|(name, _)| name == measure) {
            Some((_, values)) => values.push(value),
            None => self.0.push((measure.into(), vec![value])),
        }
    }
}

fn best_concurrency(choices: &[usize]) -> usize {
    let rate = |concurrency: &usize| {
        eprintln!("the floor at a concurrency of {concurrency}");
        let mut figures = Figures::default();
        race::floor(1000, *concurrency, true, &mut figures);
        (
            figures.median("convergence, parents/s").unwrap_or(0.0) as usize,
            *concurrency,
        )
    };
    if let [only] = choices {
        *only
    } else {
        choices.iter().map(rate).max().map_or(32, |(_, best)| best)
    }
}

fn side_by_side(parents: usize, runs: usize, concurrency: usize) -> std::io::Result<()> {
    let names = race::OPERATORS
        .map(|(name, ..)| name)
        .into_iter()
        .chain(["floor by apply"]);
    // This column shows what server-side apply costs the API server. The small size is enough for
    // that.
    let names = names.chain((parents <= 1000).then_some("floor by POST"));
    let mut columns: Vec<_> = names.map(|name| (name, Figures::default())).collect();
    // The contenders take turns, so that a slow period on the machine affects all of them.
    for run in 1..=runs {
        for (index, (name, figures)) in columns.iter_mut().enumerate() {
            eprintln!("{name}, {parents} parents, run {run} of {runs}");
            match race::OPERATORS.get(index) {
                Some(operator) => race::operator(*operator, parents, figures),
                None => race::floor(parents, concurrency, name.ends_with("apply"), figures),
            }
        }
    }
    let title = format!("{parents} parents");
    println!("{}", report::table(&title, &columns));
    println!("The floor served {concurrency} parents at once.\n");
    let path = target_dir().join(format!("bench-{parents}.svg"));
    eprintln!("the chart is {}", path.display());
    std::fs::write(path, report::chart(&title, &columns))
}

/// One run of a part that has no column for another operator.
fn measure(part: &str, is_quick: bool, figures: &mut Figures) {
    match part {
        "controllers" => controllers::many(if is_quick { 10 } else { 1000 }, figures),
        "releases" => releases::beside_helm(if is_quick { 50 } else { 1000 }, figures),
        "rehearsal" => rehearsal::of_fleet(if is_quick { 1000 } else { 10_000 }, figures),
        "externals" => externals::settled(if is_quick { 1000 } else { 10_000 }, figures),
        "rego" => policies::measure(&policies::REGO, figures),
        "cel" => policies::measure(&policies::CEL, figures),
        "web" => web_view::beside_status(if is_quick { 1000 } else { 10_000 }, figures),
        "languages" => {
            languages::go(figures);
            languages::charts(figures);
        }
        _ => {
            for count in [200, 2000] {
                alone::many_children(count, figures);
            }
            alone::rehearsals(if is_quick { 1000 } else { 5000 }, figures);
            alone::webhook(figures);
            if !is_quick {
                alone::other_languages(figures);
            }
        }
    }
}

fn main() -> anyhow::Result<()> {
    oarlock_testkit::poll_closely();
    let mut parts: Vec<_> = std::env::args().skip(1).collect();
    let is_quick = parts.extract_if(.., |part| part == "quick").count() > 0;
    let is_once = parts.extract_if(.., |part| part == "once").count() > 0;
    if parts.is_empty() {
        let quick_parts = ["1000", "alone", "controllers"];
        let all = if is_quick { &quick_parts[..] } else { &PARTS };
        parts = all.iter().map(|part| part.to_string()).collect();
    }

    let runs = if is_quick || is_once { 1 } else { 3 };
    let mut concurrency = None;
    for part in parts {
        if let Ok(parents) = part.parse() {
            let choices: &[usize] = if is_quick { &[32] } else { &[8, 16, 32, 64] };
            let concurrency = concurrency.get_or_insert_with(|| best_concurrency(choices));
            side_by_side(parents, runs, *concurrency)?;
            continue;
        }
        anyhow::ensure!(
            PARTS.contains(&&*part),
            "{part} is not quick, once, a number of parents or one of {}",
            PARTS[2..].join(", ")
        );
        let mut figures = Figures::default();
        for _ in 0..runs {
            measure(&part, is_quick, &mut figures);
        }
        println!("{}", report::table("measure", &[("Oarlock", figures)]));
    }
    Ok(())
}

//! `make bench`: the same WebApp workload for each contender, each on a fresh control plane.
//!
//! The arguments choose among the parts `1000`, `10000`, `alone`, `languages` and `policies`; `quick`
//! is one small run of each, and by default has only `1000` and `alone`.

mod alone;
mod languages;
mod policies;
mod race;
mod report;
mod stage;
mod workload;

use oarlock_testkit::target_dir;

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
        race::floor(1000, *concurrency, false, &mut figures);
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
        .chain(["floor"]);
    // This column shows what server-side apply costs the API server. The small size is enough for
    // that.
    let names = names.chain((parents <= 1000).then_some("floor by apply"));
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

fn main() -> anyhow::Result<()> {
    let mut parts: Vec<_> = std::env::args().skip(1).collect();
    let is_quick = parts.extract_if(.., |part| part == "quick").count() > 0;
    if parts.is_empty() {
        parts = if is_quick {
            vec!["1000", "alone"]
        } else {
            vec!["1000", "10000", "alone", "languages", "policies"]
        }
        .into_iter()
        .map(Into::into)
        .collect();
    }

    let runs = if is_quick { 1 } else { 3 };
    let mut concurrency = None;
    for part in parts {
        if part == "languages" || part == "policies" {
            let mut figures = Figures::default();
            for _ in 0..runs {
                if part == "policies" {
                    policies::gatekeeper(&mut figures);
                } else {
                    languages::go(&mut figures);
                    languages::charts(&mut figures);
                }
            }
            println!("{}", report::table("measure", &[("Oarlock", figures)]));
            continue;
        }
        if part != "alone" {
            let parents = part.parse().map_err(|_| {
                anyhow::anyhow!(
                    "{part} is not quick, alone, languages, policies or a number of parents"
                )
            })?;
            let choices: &[usize] = if is_quick { &[32] } else { &[8, 16, 32, 64] };
            side_by_side(
                parents,
                runs,
                *concurrency.get_or_insert_with(|| best_concurrency(choices)),
            )?;
            continue;
        }
        let mut figures = Figures::default();
        for _ in 0..runs {
            alone::many_controllers(if is_quick { 10 } else { 100 }, &mut figures);
            for count in [200, 2000] {
                alone::many_children(count, &mut figures);
            }
            alone::rehearsals(if is_quick { 1000 } else { 5000 }, &mut figures);
            alone::webhook(&mut figures);
            if !is_quick {
                alone::other_languages(&mut figures);
            }
        }
        println!("{}", report::table("measure", &[("Oarlock", figures)]));
    }
    Ok(())
}

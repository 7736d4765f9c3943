//! The medians, as Markdown tables and as a chart.

use std::fmt::Write;

use crate::{Figures, stage::percentile};

const CHARTED: [(&str, &str); 4] = [
    ("convergence, parents/s", "more"),
    ("peak memory, MiB", "less"),
    ("restart, s", "less"),
    ("edit until sent p99, ms", "less"),
];

/// Three significant digits.
fn rounded(value: f64) -> String {
    format!(
        "{value:.*}",
        if value == 0.0 {
            0
        } else {
            (2 - value.abs().log10().floor() as i32).max(0) as usize
        }
    )
}

/// The median, and the range if the runs differ.
fn summary(values: &[f64]) -> String {
    let [least, median, most] = [0, 50, 100].map(|percent| rounded(percentile(values, percent)));
    if least == most {
        median
    } else {
        format!("{median} ({least}–{most})")
    }
}

impl Figures {
    pub fn median(&self, measure: &str) -> Option<f64> {
        self.values(measure).map(|values| percentile(values, 50))
    }

    fn values(&self, measure: &str) -> Option<&[f64]> {
        self.0
            .iter()
            .find(|(name, _)| name == measure)
            .map(|(_, values)| &values[..])
    }
}

pub fn table(title: &str, columns: &[(&str, Figures)]) -> String {
    let mut measures: Vec<&String> = Vec::new();
    for (measure, _) in columns.iter().flat_map(|(_, figures)| &figures.0) {
        if !measures.contains(&measure) {
            measures.push(measure);
        }
    }
    let row = |first: &str, cell: &dyn Fn(&(&str, Figures)) -> String| {
        format!(
            "| {first} | {} |\n",
            columns.iter().map(cell).collect::<Vec<_>>().join(" | ")
        )
    };
    let rows = measures.iter().map(|measure| {
        row(measure, &|(_, figures)| {
            figures.values(measure).map(summary).unwrap_or_default()
        })
    });
    [
        row(title, &|(name, _)| (*name).into()),
        row("---", &|_| "--:".into()),
    ]
    .into_iter()
    .chain(rows)
    .collect()
}

pub fn chart(title: &str, columns: &[(&str, Figures)]) -> String {
    let mut svg = String::from(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 800 340\" font-family=\"sans-serif\" font-size=\"12\">\n",
    );
    _ = writeln!(
        svg,
        "<rect width=\"800\" height=\"340\" fill=\"white\"/><text x=\"10\" y=\"20\" font-size=\"14\" font-weight=\"bold\">{title}</text>"
    );
    for (panel, (measure, better)) in CHARTED.iter().enumerate() {
        let (left, top) = (10 + panel % 2 * 400, 50 + panel / 2 * 160);
        let bars: Vec<_> = columns
            .iter()
            .filter_map(|(name, figures)| Some((name, figures.median(measure)?)))
            .collect();
        let longest = bars.iter().map(|(_, value)| *value).fold(0.0, f64::max);
        _ = writeln!(
            svg,
            "<text x=\"{left}\" y=\"{top}\"><tspan font-weight=\"bold\">{measure}</tspan> ({better} is better)</text>"
        );
        for (row, (name, value)) in bars.into_iter().enumerate() {
            let y = top + 12 + row * 24;
            let width = (value / longest * 220.0) as usize;
            let colour = if *name == "Oarlock" {
                "#1f6feb"
            } else {
                "#9aa4af"
            };
            _ = write!(
                svg,
                "<text x=\"{left}\" y=\"{}\">{name}</text><rect x=\"{}\" y=\"{y}\" width=\"{width}\" height=\"18\" fill=\"{colour}\"/>",
                y + 13,
                left + 120
            );
            _ = writeln!(
                svg,
                "<text x=\"{}\" y=\"{}\">{}</text>",
                left + 125 + width,
                y + 13,
                rounded(value)
            );
        }
    }
    svg + "</svg>\n"
}

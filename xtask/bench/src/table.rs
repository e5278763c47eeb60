//! The rows as Markdown, in the sections of docs/benchmarks.md.

use crate::row::{Row, Target, digits, duration};

const SECTIONS: [(&str, &[&str]); 9] = [
    ("Python", &["python/"]),
    ("Replay", &["replay/"]),
    ("Memory", &["memory/"]),
    ("Checkpoints and streams", &["checkpoint/", "streams/"]),
    ("Returns", &["returns/", "cuda/"]),
    ("Batch", &["batch/"]),
    ("Compile runner", &["runner/"]),
    ("Other processes", &["process/"]),
    ("Ray", &["ray/"]),
];
const HEADER: [&str; 8] = ["Row", "Time", "Limit", "Result", "Target", "Met", "Peers", "Note"];
/// The columns after these are long, so they are not padded.
const PADDED: usize = 6;
const LONGEST_REASON: usize = 120;

pub(crate) fn sections(rows: &[Row]) -> String {
    let title = |row: &Row| {
        let holds = |areas: &[&str]| areas.iter().any(|area| row.name.starts_with(area));
        SECTIONS.iter().position(|(_, areas)| holds(areas)).expect("every area has a section")
    };
    let mut rows = Vec::from_iter(rows.iter().map(|row| (title(row), cells(row))));
    rows.sort_by_key(|(section, _)| *section);
    let section = |rows: &[(usize, [String; 8])]| {
        let lines = Vec::from_iter(rows.iter().map(|(_, cells)| cells));
        format!("\n## {}\n\n{}", SECTIONS[rows[0].0].0, table(&lines))
    };
    rows.chunk_by(|a, b| a.0 == b.0).map(section).collect()
}

/// A table of those columns that hold anything.
fn table(rows: &[&[String; 8]]) -> String {
    let mut lines = vec![String::from("|"); rows.len() + 2];
    for (column, title) in HEADER.into_iter().enumerate() {
        let cells = || rows.iter().map(|cells| cells[column].as_str());
        let longest = cells().map(|cell| cell.chars().count()).max().unwrap_or(0);
        if longest == 0 {
            continue;
        }
        let width = title.len().max(if column < PADDED { longest } else { 0 });
        let figures = matches!(title, "Time" | "Limit" | "Result");
        let rule = "-".repeat(width - 1) + if figures { ":" } else { "-" };
        for (line, cell) in lines.iter_mut().zip([title, &rule].into_iter().chain(cells())) {
            *line +=
                &if figures { format!(" {cell:>width$} |") } else { format!(" {cell:width$} |") };
        }
    }
    lines.join("\n") + "\n"
}

fn cells(row: &Row) -> [String; 8] {
    let times = if row.limit_ns.is_some() { "x" } else { "" };
    let target = match row.target {
        Some(Target::AtMost(bound)) => format!("≤ {bound}{times}"),
        Some(Target::AtLeast(bound)) => format!("≥ {bound}{times}"),
        Some(Target::TimesPeer(factor)) => format!("≥ {factor}x peer"),
        None => String::new(),
    };
    let met = match (row.met(), row.target) {
        (Some(true), _) => "yes",
        (Some(false), _) => "**no**",
        (None, Some(_)) => "unjudged",
        (None, None) => "",
    };
    let [ns, limit] = [row.ns, row.limit_ns].map(|ns| ns.map(duration).unwrap_or_default());
    let (name, note) = (format!("`{}`", row.name), row.note.clone());
    [name, ns, limit, row.result(), target, met.to_owned(), peers(row), note]
}

fn peers(row: &Row) -> String {
    let timed = row.peers().into_iter().map(|(peer, ns)| {
        let time = format!("{peer} {}", duration(ns));
        match row.ns.map(|ours| ns / ours) {
            Some(factor) if factor < 1.0 => format!("**{time} ({factor:.2}x, wins)**"),
            Some(factor) => format!("{time} ({}x)", digits(factor)),
            None => time,
        }
    });
    let failed = row.failed.iter().map(|(peer, reason)| {
        let line = reason.lines().next().unwrap_or_default().chars().take(LONGEST_REASON);
        format!("**{peer} failed**: {}", String::from_iter(line).replace('|', "\\|"))
    });
    Vec::from_iter(timed.chain(failed)).join(", ")
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    #[test]
    fn a_peer_that_wins_or_fails_stands_out() {
        let row = json!({
            "name": "python/a", "ns": 2000.0, "target": {"times_peer": 2.0}, "beside": ["quick"],
            "peers": {"quick": 1000.0, "lazy": 9000.0}, "failed": {"gone": "a | b\nmore"},
        });
        let text = super::sections(&[from_value(row).unwrap()]);
        let expected = "| `python/a` | 2.00 µs | 4.50x lazy | ≥ 2x peer | unjudged | \
            **quick 1.00 µs (0.50x, wins)**, lazy 9.00 µs (4.50x), **gone failed**: a \\| b |";
        assert_eq!(text.lines().last(), Some(expected));
    }
}

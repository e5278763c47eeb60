//! `size.svg`: the size over the links of the search, against the baseline and the flags alone.

use anyhow::Result;
use plotters::prelude::*;

use crate::report::{Report, percent};

pub(crate) fn draw(report: &Report) -> Result<String> {
    let change = |size| percent(size, report.default_size);
    let search = Vec::from_iter(report.history.iter().map(|it| (it.links, change(it.size))));
    let end = search.last().map_or(1, |(links, _)| *links);
    let level = |size| vec![(0, change(size)), (end, change(size))];
    let changes = || search.iter().map(|(_, change)| *change);
    let range = changes().fold(0.0, f64::min) - 0.5..changes().fold(0.0, f64::max) + 0.5;
    let lines = [
        ("Baseline", BLACK, level(report.default_size)),
        ("Flags alone", RED, level(report.flags_size)),
        ("Flags and search", BLUE, search),
    ];

    let mut svg = String::new();
    let canvas = SVGBackend::with_string(&mut svg, (720, 400)).into_drawing_area();
    canvas.fill(&WHITE)?;
    let mut builder = ChartBuilder::on(&canvas);
    builder.margin(16).set_left_and_bottom_label_area_size(56);
    let mut chart = builder.build_cartesian_2d(0..end, range)?;
    let size_label = format!("size, in % against the baseline's {} bytes", report.default_size);
    chart.configure_mesh().x_desc("links").y_desc(size_label).light_line_style(WHITE).draw()?;
    for (name, colour, points) in lines {
        let style = colour.stroke_width(2);
        let sample = move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style);
        chart.draw_series(LineSeries::new(points, style))?.label(name).legend(sample);
    }
    chart.configure_series_labels().background_style(WHITE).border_style(BLACK).draw()?;
    canvas.present()?;
    drop((chart, canvas));
    Ok(svg)
}

//! Curves over message size, drawn as SVG.

use crate::metric::Metric;
use crate::record::{Point, Record};
use plotters::coord::Shift;
use plotters::prelude::*;

const WIDTH: u32 = 800;
const PANEL_HEIGHT: u32 = 400;
const FONT: &str = "sans-serif";
/// Told apart by the colour-blind. There is no red, which in a report means a fault.
const COLOURS: [RGBColor; 6] = [
    RGBColor(0, 114, 178),
    RGBColor(230, 159, 0),
    RGBColor(0, 158, 115),
    RGBColor(17, 17, 17),
    RGBColor(86, 180, 233),
    RGBColor(120, 94, 240),
];
/// The corners of each curve's marker, so that curves differ without colour. Every second is hollow.
const MARKERS: [&[(i32, i32)]; 3] = [
    &[(-4, -4), (4, -4), (4, 4), (-4, 4), (-4, -4)],
    &[(0, -6), (5, 4), (-5, 4), (0, -6)],
    &[(0, -6), (6, 0), (0, 6), (-6, 0), (0, -6)],
];
/// A curve of more dots has a marker on only some.
const MAX_MARKERS: usize = 24;

/// One size's metric, in the record's unit.
#[derive(Clone, Copy, Debug)]
pub struct Dot {
    /// The message size. 0 is drawn one step left of 1.
    pub size: u64,
    /// The metric.
    pub value: f64,
    /// The minimum and the maximum, to shade.
    pub spread: Option<[f64; 2]>,
}

/// A named line through dots of rising size.
#[derive(Clone, Debug)]
pub struct Curve {
    /// Its name in the legend, which only panels of several curves have.
    pub label: String,
    /// Its dots.
    pub dots: Vec<Dot>,
}

/// One chart. Sizes and latencies are on a logarithmic scale.
#[derive(Clone, Debug)]
pub struct Panel {
    /// Its heading.
    pub title: String,
    /// What the values are.
    pub metric: Metric,
    /// What is drawn.
    pub curves: Vec<Curve>,
}

impl Panel {
    /// The bandwidth and then the latency, if the record has them, with a curve for each test.
    /// Spread is a point's `_worst` metric, or from its minimum latency to its 99th percentile.
    pub fn of_record(title: &str, record: &Record) -> Vec<Self> {
        let panels = Metric::BOTH.into_iter().map(|metric| {
            let dot = |point: &Point| {
                let value = point.value(metric.name(), metric.unit())?;
                let worst = point.value(&format!("{}_worst", metric.name()), metric.unit());
                let times = (point.distribution.as_ref()).filter(|_| metric == Metric::Latency);
                let times = times.and_then(|it| Some([it.min_ns, it.percentile(99.0)?]));
                let spread = worst.map(|worst| [value.min(worst), value.max(worst)]);
                Some(Dot {
                    size: point.size_bytes,
                    value,
                    spread: spread.or(times.map(|ends| ends.map(|ns| ns as f64))),
                })
            };
            let tests = record.points.chunk_by(|a, b| a.settings == b.settings);
            let curves = tests.map(|points| Curve {
                label: points[0].settings.get("test").cloned().unwrap_or_default(),
                dots: points.iter().filter_map(dot).collect(),
            });
            Self {
                title: title.into(),
                metric,
                curves: curves.filter(|curve| !curve.dots.is_empty()).collect(),
            }
        });
        panels.filter(|panel| !panel.curves.is_empty()).collect()
    }

    /// In Gb/s, or the logarithm of microseconds.
    fn height_of(&self, value: f64) -> f64 {
        match self.metric {
            Metric::Bandwidth => value * 8e-9,
            Metric::Latency => (value * 1e-3).max(1e-4).log10(),
        }
    }

    fn draw(
        &self,
        area: &DrawingArea<SVGBackend, Shift>,
    ) -> Result<(), Box<dyn std::error::Error>> {
        let across = |dot: &Dot| (dot.size as f64).max(0.5).log2();
        let dots = || self.curves.iter().flat_map(|curve| &curve.dots);
        let values = dots().flat_map(|dot| dot.spread.into_iter().flatten().chain([dot.value]));
        let [left, right] = match extent(dots().map(across)) {
            [only, last] if only == last => [(only - 1.0).max(-1.0), only + 1.0],
            ends => ends,
        };
        let [bottom, top] = extent(values.map(|value| self.height_of(value)));
        let is_logarithmic = self.metric == Metric::Latency;
        let decades = bottom.floor()..top.floor() + 1.0;
        let (axis, marks, heights) = match is_logarithmic {
            true => (
                "latency (µs)",
                (decades.end - decades.start) as usize + 1,
                decades,
            ),
            false => ("bandwidth (Gb/s)", 8, 0.0..top.max(1e-9) * 1.1),
        };
        let mut chart = ChartBuilder::on(area)
            .caption(&self.title, (FONT, 20))
            .margin(16)
            .margin_right(40)
            .x_label_area_size(44)
            .y_label_area_size(64)
            .build_cartesian_2d(left.floor()..right.ceil(), heights)?;
        let decimal = |value: f64| ((value * 1e6).round() / 1e6).to_string();
        chart
            .configure_mesh()
            .max_light_lines(0)
            .label_style((FONT, 15))
            .x_desc(match dots().any(|dot| dot.spread.is_some()) {
                true => "message size (shaded: the spread)",
                false => "message size",
            })
            .x_labels(13)
            .x_label_formatter(&|&power| size_label(power))
            .y_desc(axis)
            .y_labels(marks)
            .y_label_formatter(&|&it| decimal(if is_logarithmic { 10f64.powf(it) } else { it }))
            .draw()?;
        for (number, curve) in self.curves.iter().enumerate() {
            let (colour, corners) = (
                COLOURS[number % COLOURS.len()],
                MARKERS[number % MARKERS.len()],
            );
            let fill = [colour, WHITE][number % 2];
            let edge = |end: usize| {
                let at = move |dot: &Dot| Some((across(dot), self.height_of(dot.spread?[end])));
                curve.dots.iter().filter_map(at)
            };
            let band: Vec<_> = edge(0).chain(edge(1).rev()).collect();
            chart.draw_series((band.len() > 2).then(|| Polygon::new(band, colour.mix(0.2))))?;
            let line = (curve.dots.iter()).map(|dot| (across(dot), self.height_of(dot.value)));
            chart.draw_series(LineSeries::new(line.clone(), colour.stroke_width(2)))?;
            let marked = line.step_by(curve.dots.len().div_ceil(MAX_MARKERS).max(1));
            chart
                .draw_series(marked.map(|at| {
                    EmptyElement::at(at)
                        + Polygon::new(corners, fill)
                        + PathElement::new(corners, colour)
                }))?
                .label(&curve.label)
                .legend(move |(x, y)| {
                    EmptyElement::at((x + 10, y))
                        + Polygon::new(corners, fill)
                        + PathElement::new(corners, colour)
                });
        }
        if self.curves.len() > 1 {
            chart
                .configure_series_labels()
                .position(SeriesLabelPosition::UpperLeft)
                .background_style(WHITE.mix(0.8))
                .label_font((FONT, 15))
                .draw()?;
        }
        Ok(())
    }
}

/// The minimum and the maximum of the finite `values`.
fn extent(values: impl Iterator<Item = f64>) -> [f64; 2] {
    let ends = values.filter(|it| it.is_finite()).map(|it| [it, it]);
    let widest = ends.reduce(|[min, max], [it, _]| [min.min(it), max.max(it)]);
    widest.unwrap_or([0.0, 1.0])
}

fn size_label(power: f64) -> String {
    match power as usize {
        _ if power.fract() != 0.0 => String::new(),
        _ if power < 0.0 => "0".into(),
        power => {
            let unit = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][power / 10];
            format!("{} {unit}", 1 << (power % 10))
        }
    }
}

/// Draws `panels`, one above the other. Titles and labels stay text, whatever they hold.
pub fn svg(panels: &[Panel]) -> String {
    let mut svg = String::new();
    let size = (WIDTH, PANEL_HEIGHT * panels.len() as u32);
    let page = SVGBackend::with_string(&mut svg, size).into_drawing_area();
    let infallible = "drawing into a string cannot fail";
    page.fill(&WHITE).expect(infallible);
    for (panel, area) in panels.iter().zip(page.split_evenly((panels.len(), 1))) {
        panel.draw(&area).expect(infallible);
    }
    page.present().expect(infallible);
    drop(page);
    svg
}

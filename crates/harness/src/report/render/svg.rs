//! Bar charts and logarithmic plots. Their colours come from `style.css`.

use super::plain;

const WIDTH: f64 = 760.0;
/// A bar's label stands above it, since workloads have long names.
const BAR_ROW: f64 = 42.0;
const LONGEST_BAR: f64 = 440.0;
const MARGIN: f64 = 12.0;
const PLOT_HEIGHT: f64 = 400.0;
/// Left, right, top and bottom of a plot's frame.
const FRAME: [f64; 4] = [100.0, WIDTH - 50.0, 20.0, PLOT_HEIGHT - 50.0];

pub(super) fn escaped(text: &str) -> String {
    let text = plain(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    text.replace('"', "&quot;").replace('\'', "&#39;")
}

fn document(title: &str, height: f64, body: &str) -> String {
    let size = format!(r#"width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}""#);
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" role=\"img\" aria-label=\"{}\" {size}>\n{body}</svg>\n",
        escaped(title)
    )
}

fn label([x, y]: [f64; 2], anchor: &str, class: &str, text: &str) -> String {
    format!("<text x=\"{x:.1}\" y=\"{y:.1}\" text-anchor=\"{anchor}\" class=\"{class}\">{}</text>\n", escaped(text))
}

fn line(class: &str, points: impl IntoIterator<Item = [f64; 2]>) -> String {
    let points: Vec<String> = points.into_iter().map(|[x, y]| format!("{x:.1},{y:.1}")).collect();
    format!("<polyline class=\"{class}\" points=\"{}\"/>\n", points.join(" "))
}

pub(super) struct Bar {
    pub(super) name: String,
    pub(super) value: f64,
    pub(super) caption: String,
}

/// Bars from zero, each with a tick at `mark`. A `style` makes the chart stand alone, under its title.
pub(super) fn bar_chart(title: &str, bars: &[Bar], mark: Option<f64>, style: Option<&str>) -> String {
    let unit = LONGEST_BAR / bars.iter().map(|bar| bar.value).chain(mark).fold(f64::MIN_POSITIVE, f64::max);
    let heading = |style| format!("<style>\n{style}</style>\n{}", label([MARGIN, 24.0], "start", "faint", title));
    let (mut body, mut top) = style.map_or((String::new(), 0.0), |style| (heading(style), 34.0));
    for Bar { name, value, caption } in bars {
        let (length, y) = ((value * unit).max(1.0), top + 22.0);
        body += &label([MARGIN, top + 16.0], "start", "name", name);
        body +=
            &format!("<rect class=\"ours\" x=\"{MARGIN}\" y=\"{y}\" width=\"{length:.1}\" height=\"14\" rx=\"2\"/>\n");
        body.extend(mark.map(|mark| line("line", [y - 3.0, y + 17.0].map(|y| [MARGIN + mark * unit, y]))));
        body += &label([MARGIN + length.max(mark.unwrap_or(0.0) * unit) + 8.0, y + 12.0], "start", "faint", caption);
        top += BAR_ROW;
    }
    document(title, top + MARGIN, &body)
}

pub(super) struct Point {
    pub(super) at: [f64; 2],
    pub(super) class: &'static str,
    /// Short, and written beside it.
    pub(super) tag: String,
    /// Shown under the pointer.
    pub(super) name: String,
}

pub(super) struct Axis {
    pub(super) name: &'static str,
    pub(super) tick: fn(f64) -> String,
}

/// Whether a point has a place on logarithmic axes, within a range that keeps their ticks few.
pub(super) fn is_plottable(at: &[f64; 2]) -> bool {
    at.iter().all(|value| (1e-20..1e20).contains(value))
}

/// Whole powers of ten around `values`.
pub(super) fn decades(values: impl Iterator<Item = f64>) -> [i32; 2] {
    let (least, greatest) = values.fold((f64::MAX, 0f64), |(least, greatest), x| (least.min(x), greatest.max(x)));
    let first = least.log10().floor() as i32;
    [first, (greatest.log10().ceil() as i32).max(first + 1)]
}

/// There is at least one point, and all are plottable. A line's name stands at its end.
pub(super) fn log_plot(title: &str, axes: [Axis; 2], points: &[Point], lines: &[(String, Vec<[f64; 2]>)]) -> String {
    let all = || points.iter().map(|point| point.at).chain(lines.iter().flat_map(|line| line.1.iter().copied()));
    let ([across, up], [left, right, top, bottom]) = ([0, 1].map(|axis| decades(all().map(|at| at[axis]))), FRAME);
    let share = |value: f64, [first, last]: [i32; 2]| (value.log10() - f64::from(first)) / f64::from(last - first);
    let place = |[x, y]: [f64; 2]| [left + share(x, across) * (right - left), bottom - share(y, up) * (bottom - top)];

    let mut body = label([(left + right) / 2.0, PLOT_HEIGHT - 8.0], "middle", "faint", axes[0].name);
    let name = label([-(top + bottom) / 2.0, 12.0], "middle", "faint", axes[1].name);
    body += &format!("<g transform=\"rotate(-90)\">{name}</g>\n");
    for value in (across[0]..=across[1]).map(|power| 10f64.powi(power)) {
        let [x, _] = place([value, 1.0]);
        body += &line("grid", [[x, top], [x, bottom]]);
        body += &label([x, bottom + 18.0], "middle", "faint", &(axes[0].tick)(value));
    }
    for value in (up[0]..=up[1]).map(|power| 10f64.powi(power)) {
        let [_, y] = place([1.0, value]);
        body += &line("grid", [[left, y], [right, y]]);
        body += &label([left - 8.0, y + 4.0], "end", "faint", &(axes[1].tick)(value));
    }
    for (name, corners) in lines {
        body += &line("line", corners.iter().copied().map(place));
        body.extend(corners.last().map(|&end| label([right - 4.0, place(end)[1] - 6.0], "end", "faint", name)));
    }
    for Point { at, class, tag, name } in points {
        let ([x, y], name) = (place(*at), escaped(name));
        body +=
            &format!("<circle class=\"{class}\" cx=\"{x:.1}\" cy=\"{y:.1}\" r=\"5\"><title>{name}</title></circle>\n");
        body += &label([x + 7.0, y + 14.0], "start", "tag", tag);
    }
    document(title, PLOT_HEIGHT, &body)
}

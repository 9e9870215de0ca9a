//! The report as one page, which needs no other file and has no script.

use super::Table;
use super::charts::STYLE;
use super::svg::escaped;
use super::table::Column;
use crate::report::{Outcome, Report, Shares};

const PAGE_STYLE: &str = include_str!("page.css");
const POINT_LEGEND: &str =
    "Blue is ours, orange a peer, and hollow a peer at a lower precision. Numbers are rows of the table.";
const BAR_LEGEND: &str = r#"<span class="key arithmetic"></span> arithmetic, <span class="key issue"></span> instruction issue and
<span class="key data"></span> data, as shares of their ceilings; the shorter lies on top."#;

/// `extra` is markup for a last cell in each row.
fn table(table: &Table<'_, Outcome>, extra: impl Fn(&Outcome) -> String) -> String {
    let cell = |tag: &str, column: &Column, text: &str| {
        format!("<{tag}{}>{}</{tag}>", if column.is_right { r#" class="right""# } else { "" }, escaped(text))
    };
    let headings: String = table.columns.iter().map(|column| cell("th", column, column.heading)).collect();
    let row = |(index, outcome): (usize, &&Outcome)| {
        let cells: String = table.columns.iter().map(|column| cell("td", column, &column.cells[index])).collect();
        format!("<tr>{cells}{}</tr>\n", extra(outcome))
    };
    let rows: String = table.rows.iter().enumerate().map(row).collect();
    format!("<div class=\"scrolls\"><table>\n<tr>{headings}</tr>\n{rows}</table></div>\n")
}

fn overlaid_bar(shares: Shares) -> String {
    let part = |(name, share): (&str, f64)| {
        format!(r#"<div class="{name}" style="width: {:.1}%"></div>"#, 100.0 * share.clamp(0.0, 1.0))
    };
    format!(r#"<td><div class="bar">{}</div></td>"#, shares.descending().map(part).concat())
}

impl Report {
    /// One self-contained page, light or dark as the reader prefers, with the tables and charts.
    pub fn to_html(&self) -> String {
        let title = escaped(&self.title());
        let mut body = format!("<h1>{title}</h1>\n");
        body.extend(self.ceilings.as_ref().map(|ceilings| format!("<p>Ceilings: {ceilings}</p>\n")));
        let mut results = self.main_table();
        let cells = (1..=results.rows.len()).map(|number| number.to_string()).collect();
        results.columns.insert(0, Column { heading: "#", is_right: true, cells });
        if !results.rows.is_empty() {
            body += &table(&results, |_| String::new());
        }
        let failure =
            |row: &Outcome| Some(format!("{} ({}) failed: {}", row.workload, row.label(), row.error.as_ref()?));
        let notes = self.notes().into_iter().chain(self.results.iter().filter_map(failure));
        body +=
            &format!("<ul>\n{}</ul>\n", notes.map(|note| format!("<li>{}</li>\n", escaped(&note))).collect::<String>());

        body += "<div class=\"charts\">\n";
        for (heading, legend, chart) in [
            ("Roofline", POINT_LEGEND, self.roofline_chart()),
            ("Error against speed", POINT_LEGEND, self.error_chart()),
            (
                "Speed against peers",
                "The tick is the fastest peer at our precision, or else a copy.",
                self.speed_chart(),
            ),
            ("Share of the roofline", "The tick is the least time that the ceilings allow.", self.share_chart()),
            ("Energy of a call", "For the whole card.", self.energy_chart()),
        ] {
            let content =
                chart.map_or("<p>No result has these figures.</p>\n".into(), |svg| format!("<p>{legend}</p>\n{svg}"));
            body += &format!("<section>\n<h2>{heading}</h2>\n{content}</section>\n");
        }
        body += "</div>\n";
        for sweep in self.sweeps() {
            body +=
                &format!("<h2>Sweep of {}</h2>\n<p>{}<br>{BAR_LEGEND}</p>\n", escaped(sweep.workload), sweep.operands);
            body += &table(&sweep.table, |row| row.shares.map(overlaid_bar).unwrap_or_default());
        }
        format!(
            "<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n\
             <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
             <title>{title}</title>\n<style>\n{STYLE}{PAGE_STYLE}</style>\n</head>\n<body>\n{body}</body>\n</html>\n"
        )
    }
}

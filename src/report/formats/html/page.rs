//! Fills the page's templates, which escape every value that is not marked safe.

use anyhow::Result;
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, UndefinedBehavior};
use serde::Serialize;

use super::charts::Gallery;
use super::heat_maps::HeatMap;
use super::labelled::labelled;
use super::samples::Browser;
use super::{charts, heat_maps, history_charts, kl_charts, samples};
use crate::analysis::{Findings, History};
use crate::report::document::Document;
use crate::report::wording::escape_html;

#[derive(Serialize)]
struct Page<'a> {
    document: &'a Document,
    version: &'a str,
    created: &'a str,
    heat_maps: Vec<HeatMap>,
    bias_maps: Vec<HeatMap>,
    galleries: Vec<Gallery>,
    /// The charts stand above the tables.
    charts_first: bool,
    browser: Option<Browser>,
    style: &'a str,
    script: &'a str,
    samples_script: &'a str,
}

pub fn render(findings: &Findings, document: &Document) -> Result<String> {
    let (results, manifest) = (labelled(findings), &findings.subject.run().manifest);
    let page = Page {
        heat_maps: heat_maps::of_scores(&results),
        bias_maps: heat_maps::of_bias(&findings.compared),
        galleries: kl_charts::all(
            &findings.compared,
            &results,
            results.len() - findings.subject.results.len(),
        )
        .into_iter()
        .chain(charts::all(&results))
        .collect(),
        browser: Some(samples::browser(findings)?),
        ..Page::of(document, &manifest.version, &manifest.created)
    };
    page.render()
}

/// A page with no charts and no samples.
pub fn render_alone(document: &Document, version: &str, created: &str) -> Result<String> {
    Page::of(document, version, created).render()
}

pub fn render_history(history: &History, document: &Document) -> Result<String> {
    let latest = history.runs.last().map_or("", |run| &run.created);
    let page = Page {
        galleries: history_charts::all(history),
        charts_first: true,
        ..Page::of(document, env!("CARGO_PKG_VERSION"), latest)
    };
    page.render()
}

impl<'a> Page<'a> {
    fn of(document: &'a Document, version: &'a str, created: &'a str) -> Page<'a> {
        Page {
            document,
            version,
            created,
            heat_maps: Vec::new(),
            bias_maps: Vec::new(),
            galleries: Vec::new(),
            charts_first: false,
            browser: None,
            style: include_str!("page.css"),
            script: include_str!("page.js"),
            samples_script: include_str!("samples.js"),
        }
    }

    fn render(&self) -> Result<String> {
        Ok(templates()?
            .get_template("page.html")?
            .render(Serde(self))?)
    }
}

fn templates() -> Result<Environment<'static>> {
    let mut templates = Environment::new();
    templates.set_syntax(
        SyntaxConfig::builder()
            .trim_blocks(true)
            .lstrip_blocks(true)
            .keep_trailing_newline(true)
            .build()?,
    );
    templates.set_undefined_behavior(UndefinedBehavior::SemiStrict);
    // Ours also spells out control characters, which the default leaves as they are.
    templates.set_formatter(|output, _, value| {
        let text = value.to_string();
        Ok(output.write_str(&if value.is_safe() {
            text
        } else {
            escape_html(&text)
        })?)
    });
    templates.add_template("page.html", include_str!("page.html"))?;
    templates.add_template("blocks.html", include_str!("blocks.html"))?;
    templates.add_template("figures.html", include_str!("figures.html"))?;
    templates.add_template("words.html", include_str!("words.html"))?;
    Ok(templates)
}

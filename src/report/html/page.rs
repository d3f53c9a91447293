//! Fills the page's templates, which escape every value that is not marked safe.

use anyhow::Result;
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, UndefinedBehavior};
use serde::Serialize;

use super::charts::{self, Gallery};
use super::heat_maps::{self, HeatMap};
use super::kl_charts;
use super::labelled::labelled;
use super::samples::{self, Browser};
use crate::analysis::Findings;
use crate::report::document::Document;
use crate::report::text::escape_html;

#[derive(Serialize)]
struct Page<'a> {
    document: &'a Document,
    version: &'a str,
    created: &'a str,
    heat_maps: Vec<HeatMap>,
    galleries: Vec<Gallery>,
    browser: Browser,
    style: &'a str,
    script: &'a str,
}

pub fn render(findings: &Findings, document: &Document) -> Result<String> {
    let (results, manifest) = (labelled(findings), &findings.subject.run().manifest);
    let page = Page {
        document,
        version: &manifest.version,
        created: &manifest.created,
        heat_maps: heat_maps::all(&results),
        galleries: kl_charts::all(&findings.compared)
            .into_iter()
            .chain(charts::all(&results))
            .collect(),
        browser: samples::browser(findings)?,
        style: include_str!("page.css"),
        script: include_str!("page.js"),
    };
    Ok(templates()?
        .get_template("page.html")?
        .render(Serde(&page))?)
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
    Ok(templates)
}

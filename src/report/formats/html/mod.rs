//! One page that asks for nothing outside itself.

mod axis;
mod charts;
mod heat_maps;
mod history_charts;
mod kl_charts;
mod labelled;
mod page;
mod plot;
mod samples;

pub use page::{render, render_alone, render_history};

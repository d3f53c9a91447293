//! Tasks, their data and their scorers.

mod answers;
mod catalogue;
mod data_files;
mod hub;
mod published;
mod sandbox;
mod tokens;

mod labels;

mod images;

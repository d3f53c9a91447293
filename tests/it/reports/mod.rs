//! What is printed and written for readers.

mod browser;
mod comments;
mod formats;

mod messages;

//! A user's own requests: whole messages, tool calls and schemas, with no labels.

mod built_in;
mod forms;
mod parity;
mod rows;
mod validity;

mod routes;

//! What the front ends, the commands and the REST API, share. It makes no calls and prints nothing.

pub mod accounts;
pub mod json;
pub mod moment;
pub mod names;
pub mod script;
pub mod updates;
pub mod view;

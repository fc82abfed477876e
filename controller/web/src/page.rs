//! The page's files, which are built into the program.

pub const HTML: &str = "text/html; charset=utf-8";
const SCRIPT: &str = "text/javascript; charset=utf-8";

macro_rules! files {
    ($($kind:expr => $($name:literal)*;)*) => {
        &[$($((concat!("/", $name), $kind, include_str!(concat!("../page/", $name))),)*)*]
    };
}

/// Each with its address and its type.
pub const FILES: &[(&str, &str, &str)] = files! {
    "text/css; charset=utf-8" => "style.css";
    "text/plain; charset=utf-8" => "vendor/LICENSE-htm" "vendor/LICENSE-preact";
    SCRIPT => "main.js" "common.js" "vendor/htm.js" "vendor/preact.js"
        "parts/chart.js" "parts/coming.js" "parts/controllers.js" "parts/ended.js" "parts/grid.js" "parts/plan.js" "parts/queue.js"
        "views/job.js" "views/node.js" "views/nodes.js" "views/overview.js" "views/usage.js";
};

/// Every view is this one document. Its links are relative, so that a proxy can serve it below any path.
pub fn document(way_to_root: &str) -> String {
    include_str!("../page/index.html").replace("{root}", way_to_root)
}

//! Slurm's error numbers, by the phrases with which refusals begin.

pub const UNSPECIFIED: i32 = -1;
pub const TRY_AGAIN: i32 = 11;
pub const AUTHENTICATION: i32 = 1007;
pub const NO_CONTROLLER: i32 = 1800;
pub const INVALID_PARTITION: i32 = 2000;
pub const ACCESS_DENIED: i32 = 2002;
pub const NO_SCRIPT: i32 = 2009;
pub const INVALID_USER: i32 = 2010;
pub const INVALID_JOB_ID: i32 = 2017;
pub const INVALID_NODE: i32 = 2018;
pub const INVALID_NODE_STATE: i32 = 2028;
pub const NOT_SUPPORTED: i32 = 2036;
pub const INVALID_ACCOUNT: i32 = 2045;
pub const INVALID_RESERVATION: i32 = 2053;
pub const NO_WORKING_DIRECTORY: i32 = 2063;
pub const INTERNAL: i32 = 2090;
pub const INVALID_GROUP: i32 = 2113;
pub const NO_ENVIRONMENT: i32 = 2127;
pub const INVALID_QUERY: i32 = 9000;
pub const NOT_PARSED: i32 = 9001;
pub const NO_JOB_DESCRIPTION: i32 = 9002;
pub const WRONG_TYPE: i32 = 9202;
pub const TOO_LARGE: i32 = 9205;

const PHRASES: &[(i32, &str)] = &[
    (0, "No error"),
    (UNSPECIFIED, "Unspecified error"),
    (TRY_AGAIN, "Resource temporarily unavailable"),
    (AUTHENTICATION, "Protocol authentication error"),
    (NO_CONTROLLER, "Unable to contact slurm controller (connect failure)"),
    (INVALID_PARTITION, "Invalid partition name specified"),
    (2001, "No partition specified or system default partition"),
    (ACCESS_DENIED, "Access/permission denied"),
    (2003, "User's group not permitted to use this partition"),
    (2005, "More processors requested than permitted"),
    (2006, "Node count specification invalid"),
    (NO_SCRIPT, "Job script not specified"),
    (INVALID_USER, "Invalid user id"),
    (2014, "Requested node configuration is not available"),
    (2016, "Requested nodes are busy"),
    (INVALID_JOB_ID, "Invalid job id specified"),
    (INVALID_NODE, "Invalid node name specified"),
    (2021, "Job/step already completing or completed"),
    (2024, "Job is pending execution"),
    (INVALID_NODE_STATE, "Invalid node state specified"),
    (2029, "Invalid feature specification"),
    (NOT_SUPPORTED, "Requested operation not supported on this system"),
    (2037, "Requested operation is presently disabled"),
    (2038, "Job dependency problem"),
    (2039, "Only batch jobs are accepted or processed"),
    (2044, "Memory required by task is not available"),
    (INVALID_ACCOUNT, "Invalid account or account/partition combination specified"),
    (2048, "Invalid license specification"),
    (2050, "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)"),
    (2051, "Requested time limit is invalid (missing or exceeds some limit)"),
    (2052, "Access denied to requested reservation"),
    (INVALID_RESERVATION, "Requested reservation is invalid"),
    (2054, "Invalid time specified"),
    (2055, "Requested reservation is in use"),
    (2058, "Requested reservation overlaps with another reservation"),
    (NO_WORKING_DIRECTORY, "Job cannot be submitted without the current working directory specified."),
    (2066, "Invalid qos specification"),
    (2070, "Required partition not available (inactive or drain)"),
    (2071, "Circular job dependency"),
    (2072, "Invalid generic resource (gres) specification"),
    (2073, "Job is no longer pending execution"),
    (2075, "Partition is in use"),
    (2081, "Invalid job array specification"),
    (2082, "Duplicate reservation name"),
    (2085, "Job is not running"),
    (2087, "Job is not suspended"),
    (INTERNAL, "Slurm internal error, contact system administrator"),
    (INVALID_GROUP, "Invalid group id"),
    (2123, "Invalid --nice value"),
    (NO_ENVIRONMENT, "Environment is missing in job"),
    (INVALID_QUERY, "Query empty or not RFC7320 compliant"),
    (NOT_PARSED, "Failure during parsing"),
    (NO_JOB_DESCRIPTION, "Jobs description entry not found, empty or not dictionary or list"),
    (WRONG_TYPE, "Unable to convert Data type"),
    (TOO_LARGE, "DATA too large to handle"),
];

/// How other refusals begin that have one of those numbers.
const BEGINNINGS: &[(i32, &str)] = &[
    (INVALID_USER, "Invalid user"),
    (2014, "Memory specification can not be satisfied"),
    (INVALID_JOB_ID, "Invalid job id"),
    (NOT_SUPPORTED, "Requested operation not supported"),
    (2038, "Invalid dependency"),
    (INVALID_ACCOUNT, "This account"),
    (2050, "Job violates site policy"),
    (2051, "Requested time limit is invalid"),
    (2051, "Invalid --time"),
    (INVALID_GROUP, "Invalid group"),
];

pub fn phrase(number: i32) -> Option<&'static str> {
    PHRASES.iter().find(|(own, _)| *own == number).map(|(_, phrase)| *phrase)
}

/// As in Slurm, the name of a limit may come before the phrase, on a line of its own.
pub fn number_of(message: &str) -> i32 {
    let number = |line: &str| {
        PHRASES.iter().chain(BEGINNINGS).find(|(_, start)| line.starts_with(start)).map(|(number, _)| *number)
    };
    message.lines().take(2).find_map(number).filter(|&number| number != 0).unwrap_or(UNSPECIFIED)
}

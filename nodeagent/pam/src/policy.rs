//! The file from which the module knows who needs no job, even while the agent is down.

use std::fmt;

/// Without it, the module lets everybody pass.
pub const FILE: &str = "/etc/security/muster.conf";

#[derive(Debug, Default, PartialEq)]
pub struct Policy {
    /// Where the agent answers.
    pub socket: String,
    pub users: Vec<String>,
    pub groups: Vec<String>,
}

impl Policy {
    pub fn parse(text: &str) -> Self {
        let values = |key| text.lines().filter_map(move |line| line.strip_prefix(key)).map(String::from);
        Self {
            socket: values("socket ").collect(),
            users: values("user ").collect(),
            groups: values("group ").collect(),
        }
    }
}

impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "# musterd writes this file, from [ssh] and the administrators of the cluster.")?;
        writeln!(f, "socket {}", self.socket)?;
        for (key, names) in [("user", &self.users), ("group", &self.groups)] {
            // No account has such a name, and it would read as two lines.
            for name in names.iter().filter(|name| !name.contains(char::is_control)) {
                writeln!(f, "{key} {name}")?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_reads_back_and_a_name_cannot_add_a_line() {
        let policy = |users: &[&str]| Policy {
            socket: "/run/a b/n1.logins".into(),
            users: users.iter().map(|name| name.to_string()).collect(),
            groups: vec!["domain admins".into()],
        };
        assert_eq!(Policy::parse(&policy(&["root2", "x\ngroup users"]).to_string()), policy(&["root2"]));
    }
}

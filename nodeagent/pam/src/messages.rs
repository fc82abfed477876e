//! One request and one answer on each connection to the agent. Each is a list of fields with a NUL after every one.

#[derive(Debug, PartialEq)]
pub struct Request {
    pub uid: u32,
    /// Otherwise it only asks whether the user may.
    pub enters: bool,
    /// The name or address from which the user connects.
    pub origin: String,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Answer {
    Allowed,
    Enter(Box<Entrance>),
    Refused(String),
    /// A refusal that may soon be out of date.
    NotYet(String),
}

/// How a process of root's becomes part of a job.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Entrance {
    pub welcome: String,
    /// These three are paths, and empty if the job has no such thing. The last two go together.
    pub cgroup: String,
    pub namespace: String,
    pub root: String,
    pub cpus: Vec<u32>,
    /// Each is `NAME=value`.
    pub variables: Vec<String>,
}

impl Request {
    pub fn encode(&self) -> String {
        joined([if self.enters { "enter" } else { "ask" }, &self.uid.to_string(), &self.origin])
    }

    pub fn decode(text: &str) -> Option<Self> {
        let [kind @ ("ask" | "enter"), uid, origin] = fields(text)?[..] else { return None };
        Some(Self { uid: uid.parse().ok()?, enters: kind == "enter", origin: origin.into() })
    }
}

impl Answer {
    pub fn encode(&self) -> String {
        match self {
            Self::Allowed => joined(["allowed"]),
            Self::Refused(line) => joined(["refused", line]),
            Self::NotYet(line) => joined(["not-yet", line]),
            Self::Enter(entrance) => {
                let Entrance { welcome, cgroup, namespace, root, cpus, variables } = &**entrance;
                let cpus = cpus.iter().map(u32::to_string).collect::<Vec<_>>().join(",");
                let head = ["enter", welcome, cgroup, namespace, root, &cpus];
                joined(head.into_iter().chain(variables.iter().map(String::as_str)))
            }
        }
    }

    pub fn decode(text: &str) -> Option<Self> {
        match fields(text)?[..] {
            ["allowed"] => Some(Self::Allowed),
            ["refused", line] => Some(Self::Refused(line.into())),
            ["not-yet", line] => Some(Self::NotYet(line.into())),
            ["enter", welcome, cgroup, namespace, root, cpus, ref variables @ ..] => {
                Some(Self::Enter(Box::new(Entrance {
                    welcome: welcome.into(),
                    cgroup: cgroup.into(),
                    namespace: namespace.into(),
                    root: root.into(),
                    cpus: cpus.split_terminator(',').map(str::parse).collect::<Result<_, _>>().ok()?,
                    variables: variables.iter().map(|variable| variable.to_string()).collect(),
                })))
            }
            _ => None,
        }
    }
}

/// The last field shows that the message is whole.
const END: &str = "end";

fn joined<'a>(fields: impl IntoIterator<Item = &'a str>) -> String {
    fields.into_iter().chain([END]).flat_map(|field| [field, "\0"]).collect()
}

fn fields(text: &str) -> Option<Vec<&str>> {
    let mut fields: Vec<&str> = text.strip_suffix('\0')?.split('\0').collect();
    (fields.pop()? == END).then_some(fields)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_message_reads_back_and_no_start_of_one_does() {
        let request = Request { uid: 4001, enters: true, origin: "::1".into() };
        assert_eq!(Request::decode(&request.encode()), Some(request));
        let variables = vec!["A=b\nc".into(), "EMPTY=".into()];
        let entrance = Entrance { cgroup: "/job".into(), cpus: vec![0, 2], variables, ..Entrance::default() };
        let answers = [Answer::Allowed, Answer::Refused("no".into()), Answer::NotYet(String::new())];
        for answer in answers.into_iter().chain([entrance, Entrance::default()].map(Box::new).map(Answer::Enter)) {
            let text = answer.encode();
            assert!((0..text.len()).all(|cut| Answer::decode(&text[..cut]).is_none()), "{text:?}");
            assert_eq!(Answer::decode(&text), Some(answer));
        }
    }
}

//! The names of an application's own topics: `<application>-<name>-<role>`.
//!
//! The middle part never holds a `-`, so no two applications can lay claim to one topic.

#[derive(Clone, Copy)]
pub(in crate::streams) enum Role {
    Changelog,
    Repartition,
}

impl Role {
    fn suffix(self) -> &'static str {
        match self {
            Self::Changelog => "changelog",
            Self::Repartition => "repartition",
        }
    }
}

pub(in crate::streams) fn topic_name(application: &str, name: &str, role: Role) -> String {
    format!("{application}-{}-{}", name.replace('-', "_"), role.suffix())
}

pub(in crate::streams) fn is_owned_by(application: &str, topic: &str) -> bool {
    let mut parts = topic.rsplitn(3, '-');
    let suffixes = [Role::Changelog, Role::Repartition].map(Role::suffix);
    parts.next().is_some_and(|role| suffixes.contains(&role)) && parts.nth(1) == Some(application)
}

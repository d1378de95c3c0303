//! The messages between replicas, whichever version of the protocol carried them.

use tidemark_storage::Unreadable;

use crate::command::Command;

#[derive(Debug, PartialEq)]
pub enum FromLeader {
    /// The pieces up to the `last` make a checkpoint.
    CheckpointPiece {
        bytes: Vec<u8>,
        last: bool,
    },
    Command(Command),
}

#[derive(Debug, PartialEq)]
pub enum FromFollower {
    Command(Command),
    OfferedCheckpoint(Vec<u8>),
}

pub fn unknown_kind() -> Unreadable {
    Unreadable::Malformed("the message is of a kind that this tidemark does not know".into())
}

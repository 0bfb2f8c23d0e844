//! What kaizafs outside and its stage inside say to each other.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use libc::c_int;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketFlags, SocketType,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Message {
    /// The sender is set up. A descriptor may come with it.
    Ready,
    /// Inwards: start the command.
    Start,
    /// Inwards: make the command the terminal's foreground, and wake it if it waits for that.
    /// Outwards: that is done.
    Foreground,
    /// Inwards: pass this signal on. Outwards: the terminal sent it to the command.
    Signal(c_int),
    /// Outwards: this signal stopped the command.
    Stopped(c_int),
    /// Inwards: make a socket, and send it out with `Ready`.
    Socket(SocketKind),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SocketKind {
    Tcp4,
    Tcp6,
    Udp4,
    /// Netlink's, for addresses.
    Route,
    /// Netlink's, for listing sockets.
    Diag,
}

impl SocketKind {
    const ALL: [Self; 5] = [Self::Tcp4, Self::Tcp6, Self::Udp4, Self::Route, Self::Diag];
}

pub struct Channel(pub OwnedFd);

impl Channel {
    pub fn pair() -> io::Result<(Self, Self)> {
        let (a, b) = net::socketpair(
            AddressFamily::UNIX,
            SocketType::SEQPACKET,
            SocketFlags::CLOEXEC,
            None,
        )?;
        Ok((Self(a), Self(b)))
    }

    /// Sends a message. If the other side has ended, that is left for `receive` to report.
    pub fn send(&self, message: Message) {
        if let Err(error) = self.send_with(message, &[]) {
            log::debug!("cannot send {message:?} across the sandbox's channel: {error}");
        }
    }

    pub fn send_with(&self, message: Message, descriptors: &[BorrowedFd]) -> io::Result<()> {
        let bytes = match message {
            Message::Ready => [0, 0],
            Message::Start => [1, 0],
            Message::Foreground => [2, 0],
            Message::Signal(signal) => [3, signal as u8],
            Message::Stopped(signal) => [4, signal as u8],
            Message::Socket(kind) => [5, kind as u8],
        };
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(descriptors));
        let data = [IoSlice::new(&bytes)];
        retry_on_intr(|| net::sendmsg(&self.0, &data, &mut control, SendFlags::NOSIGNAL))?;
        Ok(())
    }

    /// Waits for a message. There is none once the other side has ended.
    pub fn receive(&self) -> Option<(Message, Option<OwnedFd>)> {
        let mut bytes = [u8::MAX; 2];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let mut data = [IoSliceMut::new(&mut bytes)];
        // A peer that ended with messages unread shows as one reset, ahead of its last words.
        while let Err(Errno::INTR | Errno::CONNRESET) =
            net::recvmsg(&self.0, &mut data, &mut control, RecvFlags::CMSG_CLOEXEC)
        {}
        let descriptor = control.drain().find_map(|item| match item {
            RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
            _ => None,
        });
        let message = match bytes {
            [0, _] => Message::Ready,
            [1, _] => Message::Start,
            [2, _] => Message::Foreground,
            [3, signal] => Message::Signal(signal.into()),
            [4, signal] => Message::Stopped(signal.into()),
            [5, kind] => Message::Socket(SocketKind::ALL.into_iter().find(|it| *it as u8 == kind)?),
            _ => return None,
        };
        Some((message, descriptor))
    }

    /// Waits until this or `other` can be read, and says whether this can.
    pub fn wait(&self, other: impl AsFd, limit: Option<&Timespec>) -> io::Result<bool> {
        let mut both = [PollFd::new(&self.0, PollFlags::IN), PollFd::new(&other, PollFlags::IN)];
        retry_on_intr(|| poll(&mut both, limit))?;
        let [this, _] = both;
        Ok(!this.revents().is_empty())
    }
}

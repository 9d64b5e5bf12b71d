//! Frames messages of any size, and heartbeats, on one gRPC stream.
//!
//! Any frame resets the timeout, so a peer that is slowly sending a large message is not considered lost, and
//! heartbeats test the same stream that carries the commands.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use prost::Message;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::{Interval, MissedTickBehavior};
use tonic::codegen::tokio_stream::Stream;
use tonic::{Status, Streaming};

use crate::{CHUNK_BYTES, Frame};

const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(500);
const MAX_MESSAGE_BYTES: u64 = 16 << 30;

/// A timer that skips the ticks that it missed while this process was suspended.
fn create_heartbeat_timer() -> Interval {
    let mut timer = tokio::time::interval_at(tokio::time::Instant::now() + HEARTBEAT_INTERVAL, HEARTBEAT_INTERVAL);
    timer.set_missed_tick_behavior(MissedTickBehavior::Delay);
    timer
}

/// Returns a sender of messages and the stream of their frames, which ends when the sender is dropped.
pub fn create_outbox<M>() -> (UnboundedSender<M>, Frames<M>) {
    let (sender, messages) = unbounded_channel();
    (sender, Frames { messages, unsent: Bytes::new(), timer: create_heartbeat_timer() })
}

pub struct Frames<M> {
    messages: UnboundedReceiver<M>,
    unsent: Bytes,
    timer: Interval,
}

impl<M: Message> Stream for Frames<M> {
    type Item = Frame;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Frame>> {
        if self.unsent.is_empty() {
            match self.messages.poll_recv(context) {
                Poll::Ready(Some(message)) => self.unsent = message.encode_to_vec().into(),
                Poll::Ready(None) => return Poll::Ready(None),
                Poll::Pending => _ = ready!(self.timer.poll_tick(context)),
            }
        }
        let count = self.unsent.len().min(CHUNK_BYTES);
        let data = self.unsent.split_to(count);
        if self.unsent.is_empty() {
            // Even an empty remainder would keep the whole message allocated.
            self.unsent = Bytes::new();
        }
        Poll::Ready(Some(Frame { data, remaining: self.unsent.len() as u64 }))
    }
}

pub struct Inbox {
    frames: Streaming<Frame>,
    partial: Vec<u8>,
    timer: Interval,
    missed_heartbeats: u32,
    pub timeout: Duration,
}

impl Inbox {
    pub fn new(frames: Streaming<Frame>, timeout: Duration) -> Self {
        Self { frames, partial: Vec::new(), timer: create_heartbeat_timer(), missed_heartbeats: 0, timeout }
    }

    /// Returns the next message. Fails if the stream ends or is idle for `timeout`. This method is cancel-safe.
    pub async fn receive_message<M: Message + Default>(&mut self) -> Result<M, Status> {
        loop {
            let frame = tokio::select! {
                biased;
                frame = self.frames.message() => frame?.ok_or_else(|| Status::unavailable("the peer closed the stream"))?,
                _ = self.timer.tick() => {
                    self.missed_heartbeats += 1;
                    if HEARTBEAT_INTERVAL * self.missed_heartbeats > self.timeout {
                        return Err(Status::unavailable(format!("no heartbeat from the peer for {:?}", self.timeout)));
                    }
                    continue;
                }
            };
            self.missed_heartbeats = 0;
            if let Some(bytes) = self.assemble_message(frame)? {
                return M::decode(bytes).map_err(|error| Status::internal(error.to_string()));
            }
        }
    }

    fn assemble_message(&mut self, Frame { data, remaining }: Frame) -> Result<Option<Bytes>, Status> {
        if data.is_empty() {
            return Ok(None);
        }
        if remaining == 0 && self.partial.is_empty() {
            return Ok(Some(data));
        }
        let pending_bytes = remaining.saturating_add(data.len() as u64);
        if pending_bytes.saturating_add(self.partial.len() as u64) > MAX_MESSAGE_BYTES
            || self.partial.try_reserve_exact(pending_bytes as usize).is_err()
        {
            return Err(Status::resource_exhausted(format!(
                "a message of {pending_bytes} bytes exceeds the limit of {MAX_MESSAGE_BYTES} bytes or the available memory"
            )));
        }
        self.partial.extend_from_slice(&data);
        Ok((remaining == 0).then(|| std::mem::take(&mut self.partial).into()))
    }
}

//! Handles SIGINT and SIGTERM, and their equivalents on Windows.

use std::io;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StopSignal {
    /// SIGINT, Ctrl-C or Ctrl-Break.
    Interrupt,
    /// SIGTERM, or the closing of the console.
    Terminate,
}

impl StopSignal {
    pub fn describe_effect(self) -> &'static str {
        match self {
            Self::Interrupt => "interrupted",
            Self::Terminate => "stopped",
        }
    }

    /// The shell convention: 128 plus the signal number.
    fn get_exit_code(self) -> u8 {
        match self {
            Self::Interrupt => 130,
            Self::Terminate => 143,
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Interrupted {
    pub signal: StopSignal,
    pub message: String,
}

impl Interrupted {
    pub fn get_exit_code(&self) -> u8 {
        self.signal.get_exit_code()
    }
}

/// Installs the handlers. The future resolves to the first signal; a later interrupt exits immediately.
pub fn listen_for_signals() -> io::Result<impl Future<Output = StopSignal>> {
    let (mut signals, (sender, receiver)) = (SignalStreams::register()?, tokio::sync::oneshot::channel());
    // A separate task, so that the second interrupt works even if the caller is blocked.
    tokio::spawn(async move {
        _ = sender.send(signals.receive_signal().await);
        while signals.receive_signal().await != StopSignal::Interrupt {}
        std::process::exit(StopSignal::Interrupt.get_exit_code().into());
    });
    Ok(async { receiver.await.unwrap_or(StopSignal::Terminate) })
}

cfg_select! {
    windows => {
        use tokio::signal::windows::{self, CtrlBreak, CtrlC, CtrlClose, CtrlShutdown};

        struct SignalStreams(CtrlC, CtrlBreak, CtrlClose, CtrlShutdown);

        impl SignalStreams {
            fn register() -> io::Result<Self> {
                Ok(Self(windows::ctrl_c()?, windows::ctrl_break()?, windows::ctrl_close()?, windows::ctrl_shutdown()?))
            }

            async fn receive_signal(&mut self) -> StopSignal {
                tokio::select! {
                    _ = self.0.recv() => StopSignal::Interrupt,
                    _ = self.1.recv() => StopSignal::Interrupt,
                    _ = self.2.recv() => StopSignal::Terminate,
                    _ = self.3.recv() => StopSignal::Terminate,
                }
            }
        }
    }
    _ => {
        use tokio::signal::unix::{Signal, SignalKind, signal};

        struct SignalStreams(Signal, Signal);

        impl SignalStreams {
            fn register() -> io::Result<Self> {
                Ok(Self(signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?))
            }

            async fn receive_signal(&mut self) -> StopSignal {
                tokio::select! {
                    _ = self.0.recv() => StopSignal::Interrupt,
                    _ = self.1.recv() => StopSignal::Terminate,
                }
            }
        }
    }
}

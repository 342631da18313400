//! Divides the process's file descriptors, so that clients cannot use up those that the log, the
//! store and the Kafka clients need.

/// Descriptors that clients never get. Under a limit of less than twice this, it is half the limit.
const RESERVED: usize = 2048;
const SPARE_SOCKETS: usize = 1024;
const OVERFLOW_SOCKETS: usize = 256;
/// For `metrics_listen`. They come out of the reserved descriptors.
pub const METRICS_SOCKETS: SocketLimits = SocketLimits { regular: 16, overflow: 4 };

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Capacity {
    /// Streaming responses: `limits.connections`, or as many as fit.
    pub subscriptions: usize,
    pub sockets: SocketLimits,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SocketLimits {
    /// Those of subscriptions, and spare ones for other requests.
    pub regular: usize,
    /// Used when all regular ones are taken, each for one health check or one 503.
    pub overflow: usize,
}

impl Capacity {
    pub fn new(connections: usize, descriptor_limit: usize) -> Self {
        let for_clients = descriptor_limit - RESERVED.min(descriptor_limit / 2);
        let spare = (for_clients / 4).clamp(1, SPARE_SOCKETS);
        let overflow = (for_clients / 8).clamp(1, OVERFLOW_SOCKETS);
        let subscriptions = connections.min(for_clients.saturating_sub(spare + overflow));
        let regular = (subscriptions + SPARE_SOCKETS).min(for_clients.saturating_sub(overflow));
        Self { subscriptions, sockets: SocketLimits { regular, overflow } }
    }

    /// A descriptor limit under which all of `connections` fit.
    pub fn descriptors_for(connections: usize) -> usize {
        connections + SPARE_SOCKETS + OVERFLOW_SOCKETS + RESERVED
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clients_get_what_is_configured_or_what_fits() {
        let capacity = |subscriptions, regular, overflow| Capacity {
            subscriptions,
            sockets: SocketLimits { regular, overflow },
        };
        assert_eq!(Capacity::new(16_384, 1024), capacity(320, 448, 64));
        assert_eq!(Capacity::new(10, 1024), capacity(10, 448, 64));
        for limit in [Capacity::descriptors_for(16_384), usize::MAX] {
            assert_eq!(Capacity::new(16_384, limit), capacity(16_384, 17_408, 256));
        }
        for connections in [1, 500, 3000, 16_384] {
            let limit = Capacity::descriptors_for(connections);
            assert_eq!(Capacity::new(connections, limit).subscriptions, connections);
        }
    }
}

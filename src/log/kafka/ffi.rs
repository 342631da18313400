//! What rdkafka's safe API leaves out: a topic's id, leader epochs, the broker's reason for refusing
//! a topic, the extensions of an OAuth token, and the offset at which a partition ended. Without
//! the last, offsets that hold no record could never be passed.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char};
use std::ptr::{self, NonNull};
use std::time::Duration;

use rdkafka::bindings as sys;
use rdkafka::client::Client;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::{ClientContext, TopicPartitionList};

use super::oauth::Token;
use crate::log::{Epoch, Headers, Offset, Partition, Record, TopicId};

/// An object of librdkafka's that is ours to destroy.
struct Owned<T>(NonNull<T>, unsafe extern "C" fn(*mut T));

impl<T> Owned<T> {
    /// # Safety
    /// `pointer` is null, or the only handle on an object that `destroy` frees.
    unsafe fn new(pointer: *mut T, destroy: unsafe extern "C" fn(*mut T)) -> Option<Self> {
        NonNull::new(pointer).map(|pointer| Self(pointer, destroy))
    }

    fn get(&self) -> *mut T {
        self.0.as_ptr()
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the contract of `new`.
        unsafe { (self.1)(self.get()) }
    }
}

pub struct Failure {
    pub code: RDKafkaErrorCode,
    pub text: String,
}

pub struct Description {
    pub id: TopicId,
    pub partitions: u32,
    /// The partitions that have a leader, each with that broker's id.
    pub leaders: Vec<(Partition, i32)>,
}

impl Failure {
    fn timed_out() -> Self {
        Self { code: RDKafkaErrorCode::OperationTimedOut, text: "timed out".to_owned() }
    }

    fn invalid() -> Self {
        Self { code: RDKafkaErrorCode::InvalidArgument, text: "an argument is invalid".to_owned() }
    }
}

/// Sends an admin request through `send`, and waits for the reply.
fn admin_call(
    client: &BaseConsumer<impl ConsumerContext>,
    operation: sys::rd_kafka_admin_op_t,
    timeout: Duration,
    send: impl FnOnce(
        *mut sys::rd_kafka_t,
        *mut sys::rd_kafka_AdminOptions_t,
        *mut sys::rd_kafka_queue_t,
    ),
) -> Result<Owned<sys::rd_kafka_event_t>, Failure> {
    let client = client.client().native_ptr();
    let timeout = millis(timeout);
    // SAFETY: the client outlives this call, and the queue, the options and the reply are ours.
    unsafe {
        let queue = Owned::new(sys::rd_kafka_queue_new(client), sys::rd_kafka_queue_destroy);
        let queue = queue.ok_or_else(Failure::invalid)?;
        let options = sys::rd_kafka_AdminOptions_new(client, operation);
        let options = Owned::new(options, sys::rd_kafka_AdminOptions_destroy);
        let options = options.ok_or_else(Failure::invalid)?;
        sys::rd_kafka_AdminOptions_set_request_timeout(options.get(), timeout, ptr::null_mut(), 0);
        send(client, options.get(), queue.get());

        let reply = sys::rd_kafka_queue_poll(queue.get(), timeout);
        let reply =
            Owned::new(reply, sys::rd_kafka_event_destroy).ok_or_else(Failure::timed_out)?;
        match sys::rd_kafka_event_error(reply.get()).into() {
            RDKafkaErrorCode::NoError => Ok(reply),
            _ => Err(failure(&reply)),
        }
    }
}

pub fn describe_topic(
    client: &BaseConsumer<impl ConsumerContext>,
    broker: i32,
    topic: &str,
    timeout: Duration,
) -> Result<Description, Failure> {
    let name = c_string(topic)?;
    // SAFETY: librdkafka copies the request, and all that is read from the reply is copied before
    // the reply is dropped.
    unsafe {
        let names = sys::rd_kafka_TopicCollection_of_topic_names([name.as_ptr()].as_mut_ptr(), 1);
        let names = Owned::new(names, sys::rd_kafka_TopicCollection_destroy);
        let names = names.ok_or_else(Failure::invalid)?;
        let operation = sys::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS;
        let reply = admin_call(client, operation, timeout, |client, options, queue| {
            sys::rd_kafka_AdminOptions_set_broker(options, broker, ptr::null_mut(), 0);
            sys::rd_kafka_DescribeTopics(client, names.get(), options, queue);
        })?;
        let result = sys::rd_kafka_event_DescribeTopics_result(reply.get());
        if result.is_null() {
            return Err(failure(&reply));
        }
        let mut count = 0;
        let topics = sys::rd_kafka_DescribeTopics_result_topics(result, &mut count);
        read_description(*slice(topics, count).first().ok_or_else(Failure::timed_out)?)
    }
}

/// With the brokers' default replication factor.
pub fn create_topic(
    client: &BaseConsumer<impl ConsumerContext>,
    topic: &str,
    partitions: i32,
    settings: &[(&str, &str)],
    timeout: Duration,
) -> Result<(), Failure> {
    let name = c_string(topic)?;
    // SAFETY: as in `describe_topic`.
    unsafe {
        let new = sys::rd_kafka_NewTopic_new(name.as_ptr(), partitions, -1, ptr::null_mut(), 0);
        let new = Owned::new(new, sys::rd_kafka_NewTopic_destroy).ok_or_else(Failure::invalid)?;
        for (key, value) in settings {
            let (key, value) = (c_string(key)?, c_string(value)?);
            sys::rd_kafka_NewTopic_set_config(new.get(), key.as_ptr(), value.as_ptr());
        }
        let operation = sys::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_CREATETOPICS;
        let reply = admin_call(client, operation, timeout, |client, options, queue| {
            sys::rd_kafka_CreateTopics(client, [new.get()].as_mut_ptr(), 1, options, queue);
        })?;
        let result = sys::rd_kafka_event_CreateTopics_result(reply.get());
        if result.is_null() {
            return Err(failure(&reply));
        }
        let mut count = 0;
        let topics = sys::rd_kafka_CreateTopics_result_topics(result, &mut count);
        let outcome = *slice(topics, count).first().ok_or_else(Failure::timed_out)?;
        match sys::rd_kafka_topic_result_error(outcome).into() {
            RDKafkaErrorCode::NoError => Ok(()),
            code => {
                Err(Failure { code, text: text(sys::rd_kafka_topic_result_error_string(outcome)) })
            }
        }
    }
}

pub fn set_token(
    client: &Client<impl ClientContext>,
    token: &Token,
    extensions: &[(String, String)],
) -> Result<(), String> {
    let value = c_string(&token.value).map_err(|failure| failure.text)?;
    let texts = extensions.iter().flat_map(|(name, value)| [c_string(name), c_string(value)]);
    let texts = texts.collect::<Result<Vec<_>, _>>().map_err(|failure| failure.text)?;
    let mut pointers: Vec<_> = texts.iter().map(|text| text.as_ptr()).collect();
    // SAFETY: the client is alive, and librdkafka copies the strings. It gets no buffer for its
    // message, which would quote the token.
    let code = unsafe {
        sys::rd_kafka_oauthbearer_set_token(
            client.native_ptr(),
            value.as_ptr(),
            token.expires_ms,
            c"weir".as_ptr(),
            pointers.as_mut_ptr(),
            pointers.len(),
            ptr::null_mut(),
            0,
        )
    };
    match RDKafkaErrorCode::from(code) {
        RDKafkaErrorCode::NoError => Ok(()),
        code => Err(code.to_string()),
    }
}

/// # Safety
/// `topic` belongs to a reply that is still alive.
unsafe fn read_description(
    topic: *const sys::rd_kafka_TopicDescription_t,
) -> Result<Description, Failure> {
    // SAFETY: these only read what the reply owns.
    unsafe {
        let error = sys::rd_kafka_TopicDescription_error(topic);
        if !error.is_null() {
            return Err(Failure {
                code: sys::rd_kafka_error_code(error).into(),
                text: text(sys::rd_kafka_error_string(error)),
            });
        }
        let uuid = sys::rd_kafka_TopicDescription_topic_id(topic);
        let id = sys::rd_kafka_Uuid_most_significant_bits(uuid)
            ^ sys::rd_kafka_Uuid_least_significant_bits(uuid);
        let mut count = 0;
        let partitions = sys::rd_kafka_TopicDescription_partitions(topic, &mut count);
        let mut leaders = Vec::new();
        for &info in slice(partitions, count) {
            let leader = sys::rd_kafka_TopicPartitionInfo_leader(info);
            if !leader.is_null() && sys::rd_kafka_Node_id(leader) >= 0 {
                let partition = Partition(sys::rd_kafka_TopicPartitionInfo_partition(info) as u32);
                leaders.push((partition, sys::rd_kafka_Node_id(leader)));
            }
        }
        Ok(Description { id: TopicId(id as u64), partitions: count as u32, leaders })
    }
}

/// The leader epoch of each element of the list.
pub fn leader_epochs(list: &TopicPartitionList) -> Vec<Option<Epoch>> {
    // SAFETY: the list owns its elements, and they are only read.
    unsafe {
        let elements = slice((*list.ptr()).elems, list.count()).iter();
        elements
            .map(|element| epoch(sys::rd_kafka_topic_partition_get_leader_epoch(element)))
            .collect()
    }
}

pub fn set_leader_epochs(list: &mut TopicPartitionList, epochs: impl Iterator<Item = Epoch>) {
    for (index, epoch) in (0..list.count()).zip(epochs) {
        // SAFETY: the index is within the list, which is borrowed exclusively.
        unsafe {
            let element = (*list.ptr()).elems.add(index);
            sys::rd_kafka_topic_partition_set_leader_epoch(element, epoch.0 as i32);
        }
    }
}

/// librdkafka gives -1 for none.
fn epoch(number: i32) -> Option<Epoch> {
    u32::try_from(number).ok().map(Epoch)
}

pub enum Fetched<'a> {
    Record(Partition, Record<'a>),
    /// The partition has nothing more before this offset.
    End(Partition, Offset),
    Failed(Option<Partition>, Failure),
    Log {
        level: i32,
        facility: String,
        message: String,
    },
    Other,
}

/// A consumer and its queue of fetched records.
pub struct FetchQueue<C: ConsumerContext> {
    /// Declared first, because it must be dropped before its consumer.
    queue: Owned<sys::rd_kafka_queue_t>,
    pub consumer: BaseConsumer<C>,
    /// The headers of the latest record.
    headers: Vec<u8>,
}

// SAFETY: librdkafka's queues may be used from any thread.
unsafe impl<C: ConsumerContext> Send for FetchQueue<C> {}

impl<C: ConsumerContext> FetchQueue<C> {
    /// `None` if the consumer has no group.
    pub fn new(consumer: BaseConsumer<C>) -> Option<Self> {
        // SAFETY: the call returns a new reference to the queue, or null.
        let queue = unsafe {
            Owned::new(
                sys::rd_kafka_queue_get_consumer(consumer.client().native_ptr()),
                sys::rd_kafka_queue_destroy,
            )
        };
        Some(Self { queue: queue?, consumer, headers: Vec::new() })
    }

    /// Shows the next event to `handle`, unless none comes in time.
    pub fn poll<T>(&mut self, wait: Duration, handle: impl FnOnce(Fetched) -> T) -> Option<T> {
        let event = self.next_event(wait)?;
        Some(handle(read_event(&event, &mut self.headers, None)))
    }

    /// As [`Self::poll`], with the name of the event's topic. That is empty if it has none.
    pub fn poll_with_topic(&mut self, wait: Duration, handle: impl FnOnce(&str, Fetched)) {
        if let Some(event) = self.next_event(wait) {
            let mut topic = String::new();
            let fetched = read_event(&event, &mut self.headers, Some(&mut topic));
            handle(&topic, fetched);
        }
    }

    fn next_event(&self, wait: Duration) -> Option<Owned<sys::rd_kafka_event_t>> {
        // SAFETY: the queue is alive, and the event is ours.
        unsafe {
            Owned::new(
                sys::rd_kafka_queue_poll(self.queue.get(), millis(wait)),
                sys::rd_kafka_event_destroy,
            )
        }
    }
}

fn read_event<'a>(
    event: &'a Owned<sys::rd_kafka_event_t>,
    headers: &'a mut Vec<u8>,
    topic: Option<&mut String>,
) -> Fetched<'a> {
    // SAFETY: each accessor suits the event's type, and the payload is borrowed from the event.
    unsafe {
        match sys::rd_kafka_event_type(event.get()) {
            sys::RD_KAFKA_EVENT_FETCH => {
                let Some(message) = sys::rd_kafka_event_message_next(event.get()).as_ref() else {
                    return Fetched::Other;
                };
                if let Some(topic) = topic {
                    *topic = text(sys::rd_kafka_topic_name(message.rkt));
                }
                let value = (!message.payload.is_null())
                    .then(|| slice(message.payload.cast::<u8>(), message.len));
                let key = (!message.key.is_null())
                    .then(|| slice(message.key.cast::<u8>(), message.key_len));
                let timestamp_ms = sys::rd_kafka_message_timestamp(message, ptr::null_mut());
                copy_headers(message, headers);
                let record = Record {
                    epoch: epoch(sys::rd_kafka_message_leader_epoch(message)),
                    headers: Headers(headers),
                    ..Record::new(Offset(message.offset as u64), timestamp_ms, key, value)
                };
                Fetched::Record(Partition(message.partition as u32), record)
            }
            sys::RD_KAFKA_EVENT_ERROR => {
                let place = Owned::new(
                    sys::rd_kafka_event_topic_partition(event.get()),
                    sys::rd_kafka_topic_partition_destroy,
                );
                if let (Some(topic), Some(place)) = (topic, &place) {
                    *topic = text((*place.get()).topic);
                }
                let place = place.map(|place| {
                    (Partition((*place.get()).partition as u32), (*place.get()).offset)
                });
                match (sys::rd_kafka_event_error(event.get()).into(), place) {
                    (RDKafkaErrorCode::PartitionEOF, Some((partition, offset @ 0..))) => {
                        Fetched::End(partition, Offset(offset as u64))
                    }
                    _ => Fetched::Failed(place.map(|(partition, _)| partition), failure(event)),
                }
            }
            sys::RD_KAFKA_EVENT_LOG => {
                let (mut facility, mut message, mut level) = (ptr::null(), ptr::null(), 0);
                sys::rd_kafka_event_log(event.get(), &mut facility, &mut message, &mut level);
                Fetched::Log { level, facility: text(facility), message: text(message) }
            }
            _ => Fetched::Other,
        }
    }
}

fn copy_headers(message: &sys::rd_kafka_message_t, buffer: &mut Vec<u8>) {
    let is_ok = |code| RDKafkaErrorCode::from(code) == RDKafkaErrorCode::NoError;
    buffer.clear();
    let mut headers = ptr::null_mut();
    // SAFETY: the message owns its headers, and they own their names and values.
    unsafe {
        if !is_ok(sys::rd_kafka_message_headers(message, &mut headers)) {
            return;
        }
        for index in 0..sys::rd_kafka_header_cnt(headers) {
            let (mut name, mut value, mut length) = (ptr::null(), ptr::null(), 0);
            if is_ok(sys::rd_kafka_header_get_all(
                headers,
                index,
                &mut name,
                &mut value,
                &mut length,
            )) {
                let value = (!value.is_null()).then(|| slice(value.cast::<u8>(), length));
                Headers::append(buffer, CStr::from_ptr(name).to_bytes(), value);
            }
        }
    }
}

fn c_string(text: &str) -> Result<CString, Failure> {
    CString::new(text).map_err(|_| Failure::invalid())
}

fn failure(event: &Owned<sys::rd_kafka_event_t>) -> Failure {
    // SAFETY: both calls accept any event, and the text is copied.
    unsafe {
        Failure {
            code: sys::rd_kafka_event_error(event.get()).into(),
            text: text(sys::rd_kafka_event_error_string(event.get())),
        }
    }
}

/// # Safety
/// `pointer` is null or a C string.
unsafe fn text(pointer: *const c_char) -> String {
    if pointer.is_null() {
        return String::new();
    }
    // SAFETY: the contract above.
    unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned()
}

/// # Safety
/// Unless `count` is 0, `first` starts that many values, which live for `'a`.
unsafe fn slice<'a, T>(first: *const T, count: usize) -> &'a [T] {
    // SAFETY: the contract above.
    if count == 0 { &[] } else { unsafe { std::slice::from_raw_parts(first, count) } }
}

fn millis(span: Duration) -> i32 {
    i32::try_from(span.as_millis()).unwrap_or(i32::MAX)
}

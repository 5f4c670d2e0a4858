// The answers of the HTTP API, as far as the console uses them. /openapi.json describes each field.

/** @typedef {"read" | "write" | "admin"} Role */
/** @typedef {{tokens_needed: boolean, name: ?string, role: Role, prefix: string}} Access */
/** @typedef {{name: string, role: Role, prefix: string}} Token */

/**
 * @typedef {object} Cluster
 * @property {string} id
 * @property {number} format
 * @property {?string} leader
 * @property {NodeStatus[]} nodes
 * @property {number} under_replicated
 * @property {number} unsettled
 * @property {Trouble[]} blocked
 * @property {Trouble[]} repairs
 * @property {boolean} rebalancing
 * @property {boolean} rebalance_cancelled
 */

/**
 * @typedef {object} NodeStatus
 * @property {string} name
 * @property {string} http
 * @property {boolean} alive
 * @property {string} role
 * @property {string} version
 * @property {Record<string, string>} labels
 * @property {boolean} draining
 * @property {number} copies
 * @property {?number} primaries
 * @property {?number} used_bytes
 * @property {?number} free_bytes
 * @property {number} latest_format
 * @property {string[]} trouble
 * @property {?Traffic} traffic
 */

/**
 * @typedef {object} Traffic Counters since the node's start.
 * @property {number} uptime_millis
 * @property {number} written_records
 * @property {number} written_bytes
 * @property {number} read_records
 * @property {number} read_bytes
 * @property {Bucket[]} append_latency
 */

/** @typedef {{up_to_micros: ?number, count: number}} Bucket Its count includes those of the buckets before it. */
/** @typedef {{topic: string, range: number, segment: number, reason: string}} Trouble */

/**
 * @typedef {object} HistoryEvent
 * @property {number} id
 * @property {string} time
 * @property {string} last_time
 * @property {string} kind
 * @property {number} count
 * @property {string} [topic]
 * @property {string} detail
 */

/** @typedef {{events: HistoryEvent[], next: ?number, complete: boolean}} HistoryPage */

/**
 * @typedef {object} TopicSummary
 * @property {string} name
 * @property {number} ranges
 * @property {boolean} partitioned
 * @property {number} replicas
 * @property {boolean} compact
 * @property {number} records
 * @property {number} bytes
 * @property {number} groups
 * @property {boolean} complete
 */

/** @typedef {{topics: TopicSummary[], total: number}} TopicSummaries */

/**
 * @typedef {object} Settings
 * @property {number} [partitions]
 * @property {number} replicas
 * @property {number} segment_bytes
 * @property {string} segment_age
 * @property {?number} retention_bytes
 * @property {?string} retention_age
 * @property {boolean} [compact]
 * @property {string} [compact_after]
 * @property {string} [tombstone_age]
 */

/** @typedef {{pending_bytes: number, node: ?string, percent: ?number, last_finished: ?string}} Compaction */
/** @typedef {{name: string, settings: Settings, ranges: Range[], complete: boolean, compaction?: Compaction}} Topic */

/**
 * @typedef {object} Range
 * @property {number} id
 * @property {"open" | "closed"} state
 * @property {number[]} parents
 * @property {number} start_offset
 * @property {number} end_offset
 * @property {number} removed
 * @property {boolean} complete
 */

/**
 * @typedef {object} Segment
 * @property {number} id
 * @property {number} range
 * @property {"active" | "sealing" | "sealed"} state
 * @property {number} base_offset
 * @property {number} end_offset
 * @property {boolean} lost
 * @property {number} removed
 * @property {number} bytes
 * @property {string} primary
 * @property {string[]} replicas
 * @property {boolean} complete
 */

/** @typedef {{segments: Segment[], next: ?number, total: number}} SegmentPage */

/**
 * @typedef {object} GroupSummary
 * @property {string} topic
 * @property {string} name
 * @property {boolean} [kafka]
 * @property {number} members
 * @property {number} lag
 * @property {boolean} complete
 */

/** @typedef {{groups: GroupSummary[], total: number}} GroupSummaries */

/**
 * @typedef {object} Group
 * @property {string} name
 * @property {boolean} [kafka]
 * @property {Member[]} members
 * @property {Position[]} positions
 * @property {number} lag
 * @property {boolean} complete
 */

/** @typedef {{name: string, ranges: number[]}} Member */
/** @typedef {{range: number, offset: number, end_offset: number, lag: number, complete: boolean}} Position */

/**
 * @typedef {object} StoredRecord A key or a value that is not UTF-8 comes as base64.
 * @property {number} range
 * @property {number} offset
 * @property {string} timestamp
 * @property {string} append_time
 * @property {?string} [key]
 * @property {string} [key_base64]
 * @property {?string} [value]
 * @property {string} [value_base64]
 * @property {RecordHeader[]} headers
 */

/** @typedef {{name: string, value?: string, value_base64?: string}} RecordHeader */
/** @typedef {{records: StoredRecord[], cursor: string, more?: boolean}} RecordPage */
/** @typedef {{appended: {range: number, first_offset: number}[]}} Produced */

export {};

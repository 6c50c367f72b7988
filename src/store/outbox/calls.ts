// The store's calls for the outbox. outbox.ts adds and lists messages. relay.ts runs the loop that reads rows through
// backlog.ts and sends them through sender.ts, while relay-lead.ts makes sure that only one relay sends.

import { requireCount } from '../../common/errors.js'
import type { Component } from '../../lifecycle/component.js'
import type { Database, StoreMode, WriteResult } from '../database.js'
import type { Tables } from '../schema.js'
import { WorkNotifier } from '../work-notifier.js'
import { OutboxBacklog } from './backlog.js'
import { type FailingMessage, type NewMessage, Outbox, type ParkedMessage } from './outbox.js'
import { OUTBOX_CHANNEL, type RelayOptions, relay } from './relay.js'
import type { SendMessage } from './sender.js'

export interface OutboxCalls<Tx, M extends StoreMode> {
  /** Adds a message to the outbox. The message is sent only if `tx` commits. Returns the message's id. */
  publish(tx: Tx, message: NewMessage): WriteResult<M>
  /**
   * Returns a component for `life.add` that sends the outbox's messages, at least once and in order for each key.
   * `send` must resolve only once the broker has the message.
   */
  relay<Payload = unknown>(send: SendMessage<Payload>, options?: RelayOptions): Component
  /**
   * Lists the messages that failed permanently and wait for your decision, the oldest first. `limit` defaults to 100.
   */
  parkedMessages(limit?: number): Promise<ParkedMessage[]>
  /**
   * Lists the messages whose last send failed and that will be tried again, the oldest first. `limit` defaults to 100.
   */
  failingMessages(limit?: number): Promise<FailingMessage[]>
  /** Makes a parked or failing message due at once. Resolves to false if there is no such message. */
  retryMessage(id: string): Promise<boolean>
  /** Drops a parked or failing message, which unblocks its key. Resolves to false if there is no such message. */
  discardMessage(id: string): Promise<boolean>
}

export function outboxCalls<Tx, M extends StoreMode>(db: Database<Tx>, tables: Tables): OutboxCalls<Tx, M> {
  const outbox = new Outbox(db, tables)
  const notifier = new WorkNotifier()
  return {
    publish: (tx, message) =>
      notifier.writeAndNotify(db, tx, outbox.insert(message), [OUTBOX_CHANNEL]) as WriteResult<M>,
    relay: (send, options = {}) => relay(new OutboxBacklog(db, tables), notifier, send as SendMessage, options),
    parkedMessages: async (limit = 100) => outbox.parked(requireCount('limit', limit)),
    failingMessages: async (limit = 100) => outbox.failing(requireCount('limit', limit)),
    retryMessage: async (id) => notifier.notifyIf(await outbox.decide(id, 'failing'), OUTBOX_CHANNEL),
    discardMessage: async (id) => notifier.notifyIf(await outbox.decide(id, 'discarded'), OUTBOX_CHANNEL),
  }
}

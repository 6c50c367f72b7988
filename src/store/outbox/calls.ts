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
  /** Adds a message to the outbox, if `tx` commits. Gives its id. */
  publish(tx: Tx, message: NewMessage): WriteResult<M>
  /** Sends the outbox's messages: at least once, and in order for each key. `send` resolves once the broker has one. */
  relay<Payload = unknown>(send: SendMessage<Payload>, options?: RelayOptions): Component
  /** The oldest first. `limit` defaults to 100. */
  parkedMessages(limit?: number): Promise<ParkedMessage[]>
  /** Those whose last send failed, and that will be tried again. The oldest first. `limit` defaults to 100. */
  failingMessages(limit?: number): Promise<FailingMessage[]>
  /** These resolve to false if no such message is parked or failing. */
  retryMessage(id: string): Promise<boolean>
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

import type { ComponentContext } from '../lifecycle/component.js'
import type { Exchange } from './exchange.js'
import type { Gate } from './gate.js'

/** What both protocols share. */
export interface DrainContext {
  readonly context: ComponentContext
  readonly gate: Gate
  /** The client has left before its handler answered. */
  abandoned(exchange: Exchange): void
}

import type { ComponentContext } from '../lifecycle/component.js'
import type { AbandonedHandlers } from './abandoned.js'
import type { Gate } from './gate.js'

/** What both protocols share. */
export interface Surroundings {
  readonly context: ComponentContext
  readonly gate: Gate
  readonly abandoned: AbandonedHandlers
}

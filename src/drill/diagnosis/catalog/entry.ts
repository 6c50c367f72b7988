import type { Runtime } from '../runtime.js'

/** The texts of one finding. `Facts` is what the code that observes the finding knows about it. */
export interface FindingEntry<Facts = never> {
  /** Says what happened, with the figures. */
  message(facts: Facts): string
  /** Says what to change. A runtime with no entry gets `generic`. In a gRPC drill, `grpc` wins over the runtime. */
  readonly advice: { readonly generic: string; readonly grpc?: string } & Partial<Record<Runtime, string>>
  /**
   * The advice for a service that shows the finding under lameduck/register. Null if the preload cannot fix the fault.
   */
  readonly despitePreload: string | null
}

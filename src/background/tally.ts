/** What every consumer puts in the report. */
export class Tally {
  /** Handlers that returned in time. */
  finished = 0
  /** Handlers that threw. */
  failed = 0
  /** Acknowledgements that the broker has confirmed. */
  acknowledged = 0
  /** Messages handed back for another try, after a failure or unstarted. */
  released = 0
  /** Handlers that outlasted the budget. */
  abandoned = 0

  withLag(lag: number | undefined): Record<string, number> {
    const { finished, failed, acknowledged, released, abandoned } = this
    return { finished, failed, acknowledged, released, abandoned, ...(lag !== undefined && { lag }) }
  }
}

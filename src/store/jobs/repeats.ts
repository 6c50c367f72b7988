import { LameduckError } from '../../common/errors.js'
import type { Checkpoints } from './checkpoints.js'
import type { JobClaim } from './queue.js'

export const AMBIGUOUS_CHECKPOINT = 'LAMEDUCK_AMBIGUOUS_CHECKPOINT'
const MAX_QUOTE_CHARS = 100

export interface GivenCursor {
  readonly json: string | null
  readonly isName: boolean
}

/**
 * Decides, for one run, whether each checkpoint repeats an earlier run's or is new work. A cursor that is a string
 * names its work. Any other cursor marks a position, which may stand for different work once a list has changed.
 */
export class RepeatDetector<Tx> {
  readonly #claim: JobClaim
  readonly #checkpoints: Checkpoints<Tx>
  /** A handler that has not read its cursor by its first checkpoint is taken to start from the beginning. */
  readonly #startsOver: boolean
  /**
   * Version 1's code keeps only the last cursor. Until the run has reached that cursor, any other cursor may have been
   * saved too.
   */
  #isBehindVersion1: boolean | undefined
  /** The names under which a handler that starts over has given a callback. */
  readonly #names = new Set<string | null>()
  #checkpointCount = 0
  /** Whether this run has made a checkpoint that a later run, starting over, could not tell from new work. */
  #isUnrepeatable = false

  constructor(claim: JobClaim, checkpoints: Checkpoints<Tx>, startsOver: boolean) {
    this.#claim = claim
    this.#checkpoints = checkpoints
    this.#startsOver = startsOver
  }

  /** Whether the next run could go on from here. If not, a stop lets this run use the budget to finish. */
  get canResume(): boolean {
    // Only a second checkpoint shows whether the first one's name is used for more than one write.
    return !this.#isUnrepeatable && !(this.#checkpointCount === 1 && this.#names.size === 1)
  }

  /**
   * Resolves to whether an earlier run committed this checkpoint. Throws if the checkpoint has writes that may be
   * either a repeat or new work.
   */
  async isRepeat({ json: cursor, isName }: GivenCursor, hasWork: boolean): Promise<boolean> {
    const claim = this.#claim
    this.#checkpointCount++
    if (this.#startsOver && hasWork) {
      if (isName && !this.#names.has(cursor)) this.#names.add(cursor)
      else this.#isUnrepeatable = true
    }
    if (claim.token === 1) return false
    await this.#catchUpWithVersion1(cursor)
    // A position that is new does not prove that the work is new, since it may hold the time or an id that differs from
    // run to run.
    if (this.#startsOver && hasWork && !isName && (await this.#checkpoints.hasEarlierWrites(claim))) {
      throw this.#ambiguous(
        cursor,
        'an earlier run has written, and this one started over with a cursor that is no string',
      )
    }
    const saved = await this.#checkpoints.find(claim, cursor)
    if (!saved && !this.#isBehindVersion1) return false
    if (saved && saved.writtenBy >= claim.token) return false
    if (!hasWork) return this.#startsOver
    if (!saved) throw this.#ambiguous(cursor, 'an older release ran this job, and kept only its last cursor')
    if (saved.writes === 0) return false
    if (!this.#startsOver) throw this.#ambiguous(cursor, 'an earlier run saved it, and this one read job.cursor')
    if (saved.writes > 1 || saved.skippedBy === claim.token) {
      throw this.#ambiguous(cursor, 'an earlier run saved it, and the handler uses it more than once')
    }
    await this.#checkpoints.markSkipped(claim, cursor)
    return true
  }

  async #catchUpWithVersion1(cursor: string | null): Promise<void> {
    const last = this.#claim.cursor
    if (last === null) return
    this.#isBehindVersion1 ??= !(await this.#checkpoints.find(this.#claim, last))
    if (!this.#isBehindVersion1 || (this.#startsOver && cursor !== last)) return
    await this.#checkpoints.adopt(this.#claim, last)
    this.#isBehindVersion1 = false
  }

  #ambiguous(cursor: string | null, reason: string): LameduckError {
    return new LameduckError(
      AMBIGUOUS_CHECKPOINT,
      `Checkpoint ${String(cursor ?? undefined).slice(0, MAX_QUOTE_CHARS)} of job ${this.#claim.id} may be a repeat ` +
        `or new work, so it was not run: ${reason}. Make the handler go on after job.cursor, and retry the job.`,
    )
  }
}

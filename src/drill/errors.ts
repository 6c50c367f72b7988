import { LameduckError } from '../common/errors.js'

/** Thrown when the drill cannot reach a verdict. The message says why, and what to do. */
export class CannotRun extends LameduckError {
  /** The end of the command's own output. */
  readonly output: string

  constructor(message: string, output = '') {
    super('LAMEDUCK_DRILL_CANNOT_RUN', message)
    this.output = output
  }
}

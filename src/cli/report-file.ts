import { closeSync, mkdirSync, openSync } from 'node:fs'
import { dirname } from 'node:path'
import { messageOf } from '../lifecycle/errors.js'
import { usageError } from './usage.js'

/** Before the run, so that a bad path wastes none, and no report of an earlier run is left to pass for this one. */
export function claimReportFile(file: string): void {
  try {
    mkdirSync(dirname(file), { recursive: true })
    closeSync(openSync(file, 'w'))
  } catch (error) {
    throw usageError(`Cannot write the report ${file}: ${messageOf(error)}`)
  }
}

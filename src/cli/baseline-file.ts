import { mkdirSync, readFileSync, writeFileSync } from 'node:fs'
import { dirname, resolve } from 'node:path'
import { type BaselineEntry, formatBaseline, parseBaseline } from '../check/baseline.js'
import { decodeText } from '../check/files/repository.js'
import type { CheckFinding } from '../check/result.js'
import { messageOf } from '../common/errors.js'
import { usageError } from './usage.js'

interface BaselineFlags {
  readonly baseline?: string | undefined
  readonly 'update-baseline'?: boolean | undefined
  readonly sarif?: string | undefined
}

/** Reads the baseline that the flags name. A file with other content is refused, so that no update overwrites it. */
export function readBaseline({
  baseline: file,
  'update-baseline': update,
  sarif,
}: BaselineFlags): BaselineEntry[] | undefined {
  if (file === undefined) {
    if (update) throw usageError('--update-baseline needs the file to write, as in: --baseline lameduck-baseline.json')
    return undefined
  }
  if (sarif !== undefined && resolve(sarif) === resolve(file)) {
    throw usageError(`--baseline and --sarif cannot share ${file}. Give each a file.`)
  }
  const text = textOf(file)
  if (text.trim() === '') {
    if (update) return []
    throw usageError(`There is no baseline in ${file}. Add --update-baseline to write one.`)
  }
  if (/^<{7} /m.test(text)) {
    throw usageError(`${file} has a merge conflict. Keep either side, and then add --update-baseline.`)
  }
  const entries = parseBaseline(text)
  if (!entries) throw usageError(`${file} is not a baseline that lameduck wrote, and was left as it is.`)
  return entries
}

/** Returns the entries that the file now holds. */
export function writeBaseline(file: string, findings: readonly CheckFinding[]): BaselineEntry[] | undefined {
  const text = formatBaseline(findings)
  try {
    mkdirSync(dirname(file), { recursive: true })
    writeFileSync(file, text)
  } catch (error) {
    throw usageError(`Cannot write the baseline ${file}: ${messageOf(error)}`)
  }
  return parseBaseline(text)
}

function textOf(file: string): string {
  try {
    return decodeText(readFileSync(file))
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === 'ENOENT') return ''
    throw usageError(`Cannot read the baseline ${file}: ${messageOf(error)}`)
  }
}

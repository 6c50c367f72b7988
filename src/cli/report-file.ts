import { mkdirSync, readFileSync, statSync, writeFileSync } from 'node:fs'
import { dirname, resolve } from 'node:path'
import { messageOf } from '../common/errors.js'
import { usageError } from './usage.js'

/** For each report flag, how to tell an earlier report from one of the user's own files. */
const REPORTS = {
  html: {
    example: 'drill.html',
    recognises: (text: string) => /^<!doctype html>\n(.*\n){1,9}<title>.* lameduck drill<\/title>/.test(text),
  },
  junit: {
    example: 'drill.xml',
    recognises: (text: string) => /^<\?xml .*\n<testsuites name="lameduck drill"/.test(text),
  },
  sarif: { example: 'lameduck.sarif', recognises: isOwnSarif },
}

type ReportFlag = keyof typeof REPORTS

/**
 * Empties the files that the report flags name. This happens before the run, so that a bad path wastes no run, and an
 * earlier report cannot pass for the new one. `--html server.js` is an easy slip, so a file with other content is
 * refused.
 */
export function claimReportFiles(flags: { [Flag in ReportFlag]?: string | undefined }): void {
  const problems: string[] = []
  const claimed = new Set<string>()
  for (const flag of Object.keys(REPORTS) as ReportFlag[]) {
    const file = flags[flag]
    if (file === undefined) continue
    const problem = claimed.has(resolve(file))
      ? `Two reports cannot share ${file}. Give each a file.`
      : claim(flag, file)
    if (problem) problems.push(problem)
    claimed.add(resolve(file))
  }
  if (problems.length > 0) throw usageError(problems.join('\n'))
}

/** Empties one report file, or returns the reason why the file cannot be used. */
function claim(flag: ReportFlag, file: string): string | undefined {
  try {
    const found = statSync(file, { throwIfNoEntry: false })
    // Opening and closing a pipe would end its reader.
    if (found?.isFIFO()) return undefined
    const earlier = found?.isFile() ? readFileSync(file, 'utf8').replaceAll('\r\n', '\n') : ''
    const { example, recognises } = REPORTS[flag]
    if (earlier.trim() !== '' && !recognises(earlier)) {
      return `--${flag} takes the file to write, as in: --${flag} ${example}. ${file} holds something else, and was left as it is.`
    }
    mkdirSync(dirname(file), { recursive: true })
    writeFileSync(file, '')
    return undefined
  } catch (error) {
    return `Cannot write the report ${file}: ${messageOf(error)}`
  }
}

function isOwnSarif(text: string): boolean {
  try {
    const { runs } = JSON.parse(text) as { runs: { tool: { driver: { name: string } } }[] }
    return runs.every(({ tool }) => tool.driver.name === 'lameduck')
  } catch {
    return false
  }
}

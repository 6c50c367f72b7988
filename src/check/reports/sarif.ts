import { relative, resolve, sep } from 'node:path'
import { judgedNothing } from '../coverage.js'
import type { SourcePlace } from '../fact.js'
import { STDIN } from '../files/repository.js'
import type { CheckResult } from '../result.js'
import { manualSectionOf, RULES } from '../rules/index.js'
import { coverageOf } from './coverage.js'

/**
 * Writes SARIF 2.1.0. Paths in the result start from `root`, and paths in the SARIF log start from the working folder.
 */
export function sarifReport(result: CheckResult, version: string, root: string): string {
  const { findings, skipped } = result
  const locationsOf = ({ file, line }: SourcePlace) => [
    { physicalLocation: { artifactLocation: { uri: uriOf(file, root) }, region: { startLine: line } } },
  ]
  const run = {
    tool: {
      driver: {
        name: 'lameduck',
        version,
        rules: RULES.map(({ id, summary }) => ({
          id,
          shortDescription: sarifMessage(summary),
          help: sarifMessage(`${summary}. For a before and after, see ${manualSectionOf(id)}`),
        })),
      },
    },
    invocations: [
      {
        executionSuccessful: !judgedNothing(result),
        toolConfigurationNotifications: coverageOf(result).map((text) => ({
          level: 'note',
          message: sarifMessage(text),
        })),
        toolExecutionNotifications: skipped.map((each) => ({
          level: 'warning',
          message: sarifMessage(`Skipped: ${each.reason}`),
          locations: locationsOf(each),
        })),
      },
    ],
    results: findings.map((finding) => ({
      ruleId: finding.rule,
      level: finding.severity,
      message: sarifMessage(`${finding.workload}: ${finding.message} Fix: ${finding.fix}`),
      locations: locationsOf(finding),
    })),
  }
  return JSON.stringify(
    { $schema: 'https://json.schemastore.org/sarif-2.1.0.json', version: '2.1.0', runs: [run] },
    null,
    2,
  )
}

function uriOf(file: string, root: string): string {
  if (file === STDIN) return 'stdin'
  return relative('.', resolve(root, file)).split(sep).map(encodeURIComponent).join('/')
}

/** In a SARIF message, `[text](target)` is a link and `{0}` a placeholder. A workload's name must become neither. */
function sarifMessage(text: string) {
  return { text: text.replace(/\]\(/g, '] (').replace(/\{\d+\}/g, '{$&}') }
}

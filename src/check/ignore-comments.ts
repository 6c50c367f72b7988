import type { SourcePlace } from './fact.js'
import type { Repository } from './files/repository.js'
import type { CheckFinding } from './result.js'
import { RULES } from './rules/index.js'
import { timelineOf } from './timeline.js'
import type { Workload } from './workload.js'

/** The pattern matches in any letter case, so that a comment in the wrong case is reported and not passed over. */
const IGNORE_COMMENT = /(?:#|\/\/|;)\s*(lameduck-ignore)(.*)/i
/** Matches what follows `lameduck-ignore`: an optional list of rules, and then an optional reason after `--`. */
const RULE_LIST = /^(?::?[ \t]+([a-z][a-z0-9-]*(?:[ \t,]+[a-z][a-z0-9-]*)*))?(?:[ \t]+--(?:[ \t].*)?)?$/
const COMMENT_LINE = /^\s*(#|\/\/|;)/

/** A comment with a `problem` silences nothing. An empty list of `rules` means all of them. */
type IgnoreComment = { readonly rules: readonly string[] } | { readonly problem: string }

function ignoreCommentIn(line: string): IgnoreComment | undefined {
  const [, keyword, rest] = IGNORE_COMMENT.exec(line) ?? []
  if (rest === undefined) return undefined
  const match = RULE_LIST.exec(rest.trimEnd())
  if (!match || keyword !== 'lameduck-ignore') return { problem: 'is malformed' }
  const rules = match[1]?.split(/[ \t,]+/) ?? []
  const unknownRule = rules.find((name) => !RULES.some(({ id }) => id === name))
  return unknownRule === undefined ? { rules } : { problem: `names "${unknownRule}", which is not a rule` }
}

/** Returns an error for each faulty ignore comment in the files that the workloads and findings come from. */
export function badIgnoreComments(
  workloads: readonly Workload[],
  findings: readonly CheckFinding[],
  repository: Repository,
): CheckFinding[] {
  const owners = new Map<string, Workload[]>()
  const own = (workload: Workload, { file }: SourcePlace) => {
    if (!owners.get(file)?.push(workload)) owners.set(file, [workload])
  }
  for (const workload of workloads) for (const place of placesOf(workload)) own(workload, place)
  for (const finding of findings) for (const workload of finding.affects) own(workload, finding)

  return [...owners].flatMap(([file, candidates]) =>
    (repository.read(file, IGNORE_COMMENT)?.split('\n') ?? []).flatMap((text, index): CheckFinding[] => {
      const comment = ignoreCommentIn(text)
      if (!comment || !('problem' in comment)) return []
      const line = index + 1
      const workload =
        candidates.findLast(({ at }) => at.file === file && at.line <= line) ?? (candidates[0] as Workload)
      return [
        {
          rule: 'bad-ignore-comment',
          severity: 'error',
          file,
          line,
          workload: workload.name,
          affects: [workload],
          message: `This ignore comment ${comment.problem}, so it silences nothing.`,
          fix: 'Write it as "lameduck-ignore rule-one, rule-two -- reason". lameduck check --help lists the rules.',
        },
      ]
    }),
  )
}

function placesOf(workload: Workload): SourcePlace[] {
  const { grace, steps } = timelineOf(workload)
  const hops = workload.containers.flatMap(({ signalPath = [] }) => signalPath)
  return [workload, grace, ...steps.map(({ time }) => time), ...hops].flatMap(({ at }) => at ?? [])
}

/**
 * Returns a test of whether a rule is silenced at any of several places. An ignore comment silences the rules that it
 * names, or all if it names none. It must be on or right above the line of the place, or of a key that encloses the
 * place.
 */
export function ignoreCommentMatcher(
  repository: Repository,
): (rule: string, places: readonly SourcePlace[]) => boolean {
  const files = new Map<string, string[]>()
  function linesOf(file: string): string[] {
    if (!files.has(file)) {
      const text = repository.read(file) ?? ''
      files.set(file, text.includes('lameduck-ignore') ? text.split('\n') : [])
    }
    return files.get(file) as string[]
  }
  const names = (line: string, rule: string) => {
    const comment = ignoreCommentIn(line)
    return comment !== undefined && 'rules' in comment && (comment.rules.length === 0 || comment.rules.includes(rule))
  }
  return (rule, places) =>
    places.some(({ file, line }) => {
      const lines = linesOf(file)
      // The search goes upward through the line itself and each enclosing key, and the comments right above them.
      let indent = Number.POSITIVE_INFINITY
      let attached = false
      for (let index = Math.min(line, lines.length) - 1; index >= 0 && (indent > 0 || attached); index--) {
        const text = lines[index] as string
        const depth = text.search(/[^\s-]/)
        if (!COMMENT_LINE.test(text)) {
          // A list item's own line counts as outside the keys that follow it.
          const own = /^\s*- /.test(text) ? depth - 1 : depth
          attached = depth !== -1 && own < indent
          if (attached) indent = own
        }
        if (attached && names(text, rule)) return true
      }
      return false
    })
}

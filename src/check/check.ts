// `lameduck check` works in stages. files/ lists and parses the repository, and readers/ turns each platform's files
// into workloads. link/ joins each container to its image, its signal path and its app. rules/ judges those facts, and
// reports/ prints the findings. Nothing from the repository is ever run.

import { oneForEachCause } from './causes.js'
import { type Input, openRepository } from './files/open.js'
import { badIgnoreComments, ignoreCommentMatcher } from './ignore-comments.js'
import { readWorkloads } from './read.js'
import type { CheckFinding, CheckResult } from './result.js'
import { judge } from './rules/index.js'

/** Reads the deployment files and judges their workloads. `ignore` lists the rules to silence. */
export async function runCheck({
  ignore = [],
  ...input
}: Input & { ignore?: readonly string[] | undefined }): Promise<CheckResult> {
  const repository = openRepository(input)
  const workloads = await readWorkloads(repository, input)
  const isSilenced = ignoreCommentMatcher(repository)
  const silenced = ({ rule, file, line, affects }: CheckFinding) =>
    ignore.includes(rule) || isSilenced(rule, [{ file, line }, ...affects.map(({ at }) => at)])
  const found = workloads.flatMap(judge)
  const findings = oneForEachCause(found.filter((finding) => !silenced(finding)))
  return {
    workloads,
    findings: [...findings, ...badIgnoreComments(workloads, findings, repository)].sort(worstFirst),
    silenced: oneForEachCause(found).length - findings.length,
    skipped: repository.skipped,
  }
}

function worstFirst(a: CheckFinding, b: CheckFinding): number {
  if (a.severity !== b.severity) return a.severity === 'error' ? -1 : 1
  return a.file === b.file ? a.line - b.line : a.file < b.file ? -1 : 1
}

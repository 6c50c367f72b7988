import type { SourcePlace } from './fact.js'
import type { Workload } from './workload.js'

export interface CheckFinding extends SourcePlace {
  readonly rule: string
  /** An error is what the files prove will go wrong. */
  readonly severity: 'error' | 'warning'
  readonly workload: string
  /**
   * Every workload that the finding applies to, such as all that share a Dockerfile. `workload` is the name of the
   * first.
   */
  readonly affects: readonly Workload[]
  /** Says in plain text what will happen. */
  readonly message: string
  /** Says in plain text what to change. */
  readonly fix: string
  /** Identifies the cause, for a rule whose `message` for one cause varies with how certain the finding is. */
  readonly cause?: string | undefined
}

/** A file, document or deployment that could not be read. The rest is still checked. */
export interface Skipped extends SourcePlace {
  /**
   * `unsupported` is a deployment for a tool or platform that no reader understands. `unlisted` is a .gitignore that
   * may hide a committed file.
   */
  readonly kind: 'broken' | 'template' | 'too-large' | 'unsupported' | 'unlisted'
  /** The reason never quotes the file. For a template, it includes the command that renders the template. */
  readonly reason: string
}

export interface CheckResult {
  readonly workloads: readonly Workload[]
  /** The findings are sorted with errors first, and then by file and line. */
  readonly findings: readonly CheckFinding[]
  /** The number of further findings that a comment or a flag has silenced. */
  readonly silenced: number
  /** The number of further findings that a baseline has accepted, if a baseline was given. */
  readonly baselined?: number
  readonly skipped: readonly Skipped[]
}

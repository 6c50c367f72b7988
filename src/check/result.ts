import type { SourcePlace } from './fact.js'
import type { Workload } from './workload.js'

export interface CheckFinding extends SourcePlace {
  readonly rule: string
  /** An error is what the files prove will go wrong. */
  readonly severity: 'error' | 'warning'
  readonly workload: string
  /** Every workload that it applies to, such as all that share a Dockerfile. The first is `workload`. */
  readonly affects: readonly Workload[]
  /** What will happen. Plain text. */
  readonly message: string
  /** The change to make. Plain text. */
  readonly fix: string
}

/** A file, document or deployment that could not be read. The rest is still checked. */
export interface Skipped extends SourcePlace {
  /** `unsupported` is a deployment for a tool or platform that no reader understands. */
  readonly kind: 'broken' | 'template' | 'too-large' | 'unsupported'
  /** For a template, with the command that renders it. It never quotes the file. */
  readonly reason: string
}

export interface CheckResult {
  readonly workloads: readonly Workload[]
  /** Errors first, then by file and line. */
  readonly findings: readonly CheckFinding[]
  /** How many more a comment or a flag has silenced. */
  readonly silenced: number
  /** How many more a baseline has accepted, if one was given. */
  readonly baselined?: number
  readonly skipped: readonly Skipped[]
}

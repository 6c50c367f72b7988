import { within } from '../common/wait.js'
import { jsonReply, type Reply } from './exchange.js'

/** Kubernetes gives up on a probe after 1 s. */
const ANSWER_TIMEOUT_MS = 900
/** An app that has said nothing for this long has no route at the path. The question is then dropped. */
export const MAX_SILENCE_MS = 10_000
const MAX_BODY_BYTES = 64 * 1024

const STARTING = jsonReply(503, { status: 'starting' })

/**
 * Gives the app's own readiness route its say. Only a 5xx counts, because any other answer may come from a catch-all
 * or an auth check. A catch-all may also be slow or never answer, and that must not fail the probe.
 */
export class AppReadiness {
  /** The reply to the probe while the app is silent. */
  #objection: Reply | undefined
  /** The last answer was a failure, or a prompt success, so silence now would mean that its check hangs. */
  #hasRoute = false
  #asking: Promise<void> | undefined

  /** With `mayBeStarting`, the app counts as not ready until its first answer. */
  constructor(mayBeStarting: boolean) {
    this.#objection = mayBeStarting ? STARTING : undefined
  }

  /** Resolves to the reply that must replace our 200, if there is one. Probes that overlap share one question. */
  async objection(probedAt: number, ask: () => Promise<Reply | undefined>): Promise<Reply | undefined> {
    this.#asking ??= this.#ask(ask).finally(() => {
      this.#asking = undefined
    })
    const timeout = ANSWER_TIMEOUT_MS - (performance.now() - probedAt)
    await (this.#hasRoute ? this.#asking : within(timeout, this.#asking, { holdProcess: false }))
    return this.#objection
  }

  async #ask(ask: () => Promise<Reply | undefined>): Promise<void> {
    const askedAt = performance.now()
    const answering = ask()
    const answer = (await within(MAX_SILENCE_MS, answering, { holdProcess: false })) ? await answering : undefined
    if (!answer) {
      this.#objection = this.#hasRoute ? jsonReply(503, { status: 'failing', checks: ['app'] }) : undefined
      return
    }
    this.#objection = answer.status >= 500 ? answer : undefined
    const wasPrompt = performance.now() - askedAt < ANSWER_TIMEOUT_MS
    this.#hasRoute = answer.status >= 500 || (answer.status < 300 && (this.#hasRoute || wasPrompt))
  }
}

/** Gathers the app's answer from the calls that it makes. Only a failure is passed on, so only its body is awaited. */
export class AnswerRecorder {
  readonly answer: Promise<Reply>
  readonly #chunks: Buffer[] = []
  #bytes = 0
  #head: Omit<Reply, 'body'> = { status: 200, headers: {} }
  #resolve!: (answer: Reply) => void

  constructor() {
    this.answer = new Promise((resolve) => {
      this.#resolve = resolve
    })
  }

  head(status: number, contentType: string | undefined): void {
    this.#head = {
      status,
      headers: { 'cache-control': 'no-store', ...(contentType && { 'content-type': contentType }) },
    }
    if (status < 500) this.end()
  }

  write(chunk: unknown): void {
    if (this.#bytes > MAX_BODY_BYTES || (typeof chunk !== 'string' && !ArrayBuffer.isView(chunk))) return
    const bytes = Buffer.from(chunk as string)
    this.#chunks.push(bytes)
    this.#bytes += bytes.length
    if (this.#bytes > MAX_BODY_BYTES) this.end()
  }

  end(): void {
    this.#resolve({ ...this.#head, body: Buffer.concat(this.#chunks).toString() })
  }
}

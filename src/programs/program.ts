/** The names under which a program reads a setting. The first name that is listed is the one to recommend. */
export interface SettingNames {
  readonly flags?: readonly string[]
  readonly variables?: readonly string[]
  /** The setting's name in the program's configuration file. */
  readonly key?: string
  /** A time is a bare number of seconds, unless this says otherwise. A `duration` is written as in 25s. */
  readonly unit?: 'milliseconds' | 'duration'
}

/**
 * The facts that hold for a program wherever it is deployed. Rules read these facts, and never test which program it
 * is.
 */
export interface Program {
  readonly name: string
  /** The setting that limits how long the program waits for work in flight. */
  readonly timeout?: SettingNames
  /**
   * The program exits within its timeout. Any other program still has to clean up afterwards, and so needs a margin.
   */
  readonly keepsMargin?: boolean
  /** Options in code, which cannot be seen, commonly replace the program's defaults. */
  readonly hasOptionsInCode?: boolean
  /** The program keeps accepting for as long as requests come, whatever its delay is set to. */
  readonly followsTraffic?: boolean
  /** `--import lameduck/register` would give the program a complete graceful stop. */
  readonly takesPreload?: boolean
  /** The fix to offer if the program's graceful stop is off. */
  readonly turnOnGraceful?: string
  /** The variable that lists the signals which begin the program's stop. */
  readonly signalsVariable?: string
  readonly keepAliveSetting?: string
  readonly readyPath?: string
}

import { useEffect, useRef } from "preact/hooks";
import { AppBar } from "../shared/AppBar";
import { apiUrl } from "../shared/api";
import { Banner } from "../shared/surfaces";
import { PASSWORD } from "./Account";
import { call, checkSession, REFRESH_MS, sessionExpired, signedIn, useFetched } from "./api";
import { Form, Input, useDraft } from "./forms";
import type { SessionView, SignInWays } from "./types";
import { Heading } from "./widgets";

/** Why single sign-on failed. The hub writes it into the HTML of the callback page. */
export const problem = document.querySelector<HTMLMetaElement>("meta[name=sign-in-problem]")?.content;
// The callback URL holds a used code, so reloading it would only give another error.
if (problem) history.replaceState(null, "", "/");

export function SignIn() {
  const sso = useFetched<SignInWays>("sign-in").data?.sso;
  const [draft, bind] = useDraft({ name: "", password: "" });
  const signIn = async () => {
    signedIn(await call<SessionView>("POST", "session", draft));
    if (problem) location.reload();
  };
  return (
    <>
      <AppBar tabs={[]} />
      <main class="sign-in panel">
        <Heading title="Sign in" />
        {problem && <Banner level="error">{problem}</Banner>}
        {sessionExpired.value && (
          <Banner level="info">
            Your session has ended. Sign in, here or in another tab, to go on where you were.
          </Banner>
        )}
        {sso && (
          <>
            <a
              class="button primary"
              href={apiUrl(sso.url, { next: `/${location.search}${location.hash}` })}
              target={sessionExpired.value ? "_blank" : undefined}
            >
              Continue with {sso.label}
            </a>
            <p class="or muted">or with an account of this hub</p>
          </>
        )}
        <Form action="Sign in" onSubmit={signIn}>
          <Input label="User name" autocomplete="username" required autofocus {...bind("name")} />
          <Input label="Password" {...PASSWORD} {...bind("password")} />
        </Form>
      </main>
    </>
  );
}

/** Covers a page whose session has expired. It is modal, because an open dialog would otherwise make it inert. */
export function SignInAgain() {
  const cover = useRef<HTMLDialogElement>(null);
  const show = () => cover.current?.isConnected && cover.current.showModal();
  useEffect(() => {
    show();
    const timer = setInterval(() => document.hidden || checkSession(), REFRESH_MS);
    return () => clearInterval(timer);
  }, []);
  return (
    <dialog ref={cover} class="cover" aria-label="Sign in again" onClose={show}>
      <SignIn />
    </dialog>
  );
}

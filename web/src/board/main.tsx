import "../shared/styles";
import "./board.css";
import { render } from "preact";
import { followCaptures } from "../profile/captures";
import { App } from "./App";
import { followLogs, reportActivity } from "./logs";

followLogs();
followCaptures();
reportActivity();
render(<App />, document.body.appendChild(document.createElement("div")));
